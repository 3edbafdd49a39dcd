//! A mock corporate proxy that joins every connection to one mock origin. Behind it, a test can use
//! any host's name, and nothing is resolved or leaves loopback.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::TcpStream};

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
                record.lock().push(head.clone());
                let mut upstream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                upstream.set_nodelay(true).unwrap();
                if head.starts_with("CONNECT ") {
                    client.send("HTTP/1.1 200 OK\r\n\r\n").await;
                } else {
                    upstream.write_all(for_origin(&head).as_bytes()).await.unwrap();
                }
                let _ = tokio::io::copy_bidirectional(&mut client.0, &mut upstream).await;
            }
        });
        Self { server: server.await, heads }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    /// The head of each request so far.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().clone()
    }

    /// The `host:port` of each request so far.
    pub fn targets(&self) -> Vec<String> {
        let target = |head: &String| {
            let url: http::Uri = head.split(' ').nth(1).unwrap().parse().unwrap();
            format!("{}:{}", url.host().unwrap(), url.port_u16().unwrap_or(80))
        };
        self.heads().iter().map(target).collect()
    }
}

/// A request with an absolute URL, as a proxy passes it on. It is its connection's only one.
fn for_origin(head: &str) -> String {
    let (method, url) = head.split_once(" http://").unwrap();
    let lines = url[url.find('/').unwrap()..].trim_end().lines();
    let kept: Vec<_> = lines.filter(|line| !line.starts_with("proxy-authorization:")).collect();
    format!("{method} {}\r\nconnection: close\r\n\r\n", kept.join("\r\n"))
}
