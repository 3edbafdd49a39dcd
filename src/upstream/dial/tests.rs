//! The dialer against an injected network: no name is resolved, and no address below is reached.

use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;
use crate::{
    policy::{Action, Authority, Policy, Verdict},
    source::{Draft, Selection},
    tls::Roots,
};

const DEAD: [&str; 2] = ["2606:4700::dead", "1.0.0.1"];

struct Fake {
    answer: Vec<IpAddr>,
    /// Stands for every address that is not dead.
    server: SocketAddr,
    events: Arc<Mutex<Vec<String>>>,
}

impl Network for Fake {
    fn resolve(&self, name: &str) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
        self.events.lock().push(name.to_owned());
        let answer = Some(self.answer.clone()).filter(|answer| !answer.is_empty());
        Box::pin(std::future::ready(answer.ok_or(io::ErrorKind::NotFound.into())))
    }

    fn connect(&self, address: Vetted) -> BoxFuture<'static, io::Result<TcpStream>> {
        let ip = address.address().ip().to_string();
        self.events.lock().push(ip.clone());
        if DEAD.contains(&&*ip) {
            return Box::pin(std::future::pending());
        }
        let stream = std::net::TcpStream::connect(self.server).unwrap();
        stream.set_nonblocking(true).unwrap();
        Box::pin(std::future::ready(TcpStream::from_std(stream)))
    }
}

/// The code of the outcome with its fix, and what was resolved and dialled.
async fn dial(rules: &str, target: &str, answer: &[&str]) -> (String, Vec<String>) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let events = Arc::<Mutex<Vec<String>>>::default();
    let answer = answer.iter().map(|ip| ip.parse().unwrap()).collect();
    let network =
        Box::new(Fake { answer, server: server.local_addr().unwrap(), events: events.clone() });

    let own_listeners = vec!["0.0.0.0:19998".parse().unwrap()];
    let dialer =
        Dialer { network, ..Dialer::new(Roots::default().client_config(), None, own_listeners) };

    let draft = Draft::from_text(
        "test",
        &format!("allow: [{{ host: '**:*', tunnel: true }}]\n{rules}"),
        &|_| None,
    );
    let policy = Policy::new(draft.spec(&Selection::default()));
    let Verdict::Allow(permit) =
        policy.decide(&Authority::parse(target, None).unwrap(), Action::Tunnel)
    else {
        panic!()
    };
    let outcome = match dialer.dial(&permit, &[]).await {
        Ok((Either::Left(wire), _)) => {
            let socket = socket2::SockRef::from(wire.tcp().unwrap());
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            "connected".to_owned()
        }
        Ok(_) => panic!("a tunnel has no TLS of ours"),
        Err(Stop::Refused(refusal)) => {
            format!(
                "{} {}",
                refusal.reason.code(),
                refusal.fix.map(|fix| fix.to_string()).unwrap_or_default()
            )
        }
        Err(failed) => failed.code().to_owned(),
    };
    (outcome.trim().to_owned(), events.lock().clone())
}

#[tokio::test]
async fn a_name_is_resolved_once_and_only_a_vetted_address_is_dialled() {
    let (outcome, events) = dial("", "a.example:443", &["169.254.169.254", "::1", "1.1.1.1"]).await;
    assert_eq!(
        (&*outcome, &events[..]),
        ("connected", &["a.example".to_owned(), "1.1.1.1".to_owned()][..])
    );
}

#[tokio::test]
async fn a_private_address_is_refused_with_the_narrow_setting_that_permits_it() {
    let (outcome, events) = dial("", "vpn.example:443", &["198.18.0.7"]).await;
    assert_eq!(outcome, r#"private_address add to the policy: allow_private: ["198.18.0.7/32"]"#);
    assert_eq!(events, ["vpn.example"]);
    assert_eq!(
        dial("allow_private: [198.18.0.7/32]", "vpn.example:443", &["198.18.0.7"]).await.0,
        "connected"
    );
    for literal in ["10.0.0.1:443", "[::ffff:169.254.169.254]:80", "[64:ff9b::a00:1]:443"] {
        let (outcome, events) = dial("", literal, &[]).await;
        assert!(
            outcome.starts_with("private_address") && events.is_empty(),
            "{literal}: {outcome}"
        );
    }
}

#[tokio::test]
async fn a_denied_range_our_own_port_and_a_resolver_error_all_stop_the_dial() {
    for (rules, target, answer, expected) in [
        ("deny: [1.1.1.0/24]", "a.example:443", &["1.1.1.1"][..], "denied_by_rule"),
        (
            "allow_private: [0.0.0.0/0]",
            "a.example:19998",
            &["127.0.0.5", "0.0.0.0"],
            "private_address",
        ),
        ("", "a.example:443", &[], "dns_failed"),
    ] {
        assert_eq!(
            dial(rules, target, answer).await,
            (expected.to_owned(), vec!["a.example".to_owned()])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_family_costs_a_quarter_of_a_second_and_all_dead_times_out() {
    for answer in [[DEAD[0], "2606:4700::2", "1.1.1.1"], [DEAD[1], "1.1.1.1", "2606:4700::2"]] {
        let start = tokio::time::Instant::now();
        let (outcome, events) = dial("", "a.example:443", &answer).await;
        assert_eq!((&*outcome, start.elapsed()), ("connected", NEXT_ADDRESS_AFTER));
        assert_eq!(events[1..], [answer[0], answer[2]]);
    }
    assert_eq!(dial("", "a.example:443", &DEAD).await.0, "connect_timeout");
}
