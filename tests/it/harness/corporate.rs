//! A mock corporate proxy that joins every CONNECT to one mock origin. Behind it, a test can use
//! any host's name, and nothing is resolved or leaves loopback.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::{Origin, Raw, Speaks};

pub struct Corporate {
    server: Origin,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Corporate {
    pub async fn before(origin: &Origin) -> Self {
        let (port, heads) = (origin.port, Arc::<Mutex<Vec<String>>>::default());
        let record = heads.clone();
        let server = Origin::raw(Speaks::Plain, move |stream| {
            let record = record.clone();
            async move {
                let mut client = Raw(stream);
                let head = client.head().await;
                record.lock().push(head);
                let mut upstream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                upstream.set_nodelay(true).unwrap();
                client.send("HTTP/1.1 200 OK\r\n\r\n").await;
                let _ = tokio::io::copy_bidirectional(&mut client.0, &mut upstream).await;
            }
        });
        Self { server: server.await, heads }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    /// The head of each CONNECT so far.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().clone()
    }

    /// The `host:port` of each CONNECT so far.
    pub fn targets(&self) -> Vec<String> {
        self.heads().iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect()
    }
}
