//! What needs a clock that can jump, or a hand on the listener. The rest is tested on the binary.

use std::{
    io,
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::*;
use crate::{
    credential::{Seed, Vault, VaultSettings},
    policy::Policy,
    report::{Audit, AuditTarget},
    source::{Draft, Selection},
    tenant::Generation,
    tls::{Ca, Roots},
};

async fn serve(listener: TcpListener) -> JoinHandle<io::Result<()>> {
    let draft =
        Draft::from_text("test", "{ allow: ['127.0.0.1:*'], allow_private: [127.0.0.1] }", &|_| {
            None
        });
    let vault_settings =
        VaultSettings { seed: Seed::random(), on_masked: Arc::new(|_| {}), logins: None };
    let (vault, _) = Vault::open(&vault_settings, &mut [], &|_| None, None).await;
    let pem = Ca::generate(SystemTime::now()).unwrap();

    let leaves = Leaves::new(Ca::from_pem(&pem, &pem, SystemTime::now()).unwrap()).unwrap();
    let dialer = Dialer::new(Roots::default().client_config(), None, Vec::new());
    let audit = Audit::open(AuditTarget::Appended("/dev/null".into())).unwrap();
    let generation = Generation::new(Policy::new(draft.spec(&Selection::default())), vault);
    let tenant = Tenant::new(generation, Reporter::new(audit, Arc::default()), "".as_ref(), None);
    let proxy = Proxy::new(tenant, Access::default(), leaves, dialer, None);
    tokio::spawn(proxy.serve(Listener::Tcp(listener)))
}

async fn listener() -> (TcpListener, std::net::SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn let_pass(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

async fn read_until(stream: &mut TcpStream, end: &str) {
    let mut read = Vec::new();
    while !read.ends_with(end.as_bytes()) {
        read.push(stream.read_u8().await.unwrap());
    }
}

#[tokio::test]
async fn a_reply_may_take_an_hour_to_begin_and_fall_silent_for_another() {
    let ((listener, proxy), (origin, host)) = (listener().await, listener().await);
    serve(listener).await;
    let mut client = TcpStream::connect(proxy).await.unwrap();
    client
        .write_all(format!("GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let (mut upstream, _) = origin.accept().await.unwrap();
    read_until(&mut upstream, "\r\n\r\n").await;
    for (sent, end) in
        [("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nfirst", "first"), ("last", "last")]
    {
        let_pass(Duration::from_secs(3600)).await;
        upstream.write_all(sent.as_bytes()).await.unwrap();
        read_until(&mut client, end).await;
    }
}

#[tokio::test]
async fn a_client_that_stalls_at_any_stage_before_its_request_is_dropped() {
    let (listener, proxy) = listener().await;
    serve(listener).await;
    let connect = "CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n";
    let mut stalled = Vec::new();
    for (start, then) in [
        ("", ""),
        ("GET http://a", ""),
        (connect, ""),
        (connect, "\x16\x03\x01"),
        (connect, "GET /"),
        (connect, "PRI * HTTP/2.0\r\n"),
    ] {
        let mut client = TcpStream::connect(proxy).await.unwrap();
        client.write_all(format!("{start}{then}").as_bytes()).await.unwrap();
        if start == connect {
            read_until(&mut client, "\r\n\r\n").await;
        }
        stalled.push(client);
    }
    let_pass(Duration::from_secs(310)).await;
    for mut client in stalled {
        let closed =
            tokio::time::timeout(Duration::from_secs(20), client.read_to_end(&mut Vec::new()))
                .await
                .is_ok();
        assert!(closed);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_dead_listener_is_an_error_and_not_a_busy_loop() {
    let (listener, _) = listener().await;
    let handle = socket2::SockRef::from(&listener).try_clone().unwrap();
    let serving = serve(listener).await;
    handle.shutdown(std::net::Shutdown::Read).unwrap();
    assert!(serving.await.unwrap().is_err());
}
