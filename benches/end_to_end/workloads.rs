//! The work that each proxy is given, and what is measured of it. Every load is bounded in time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Error,
    load::{Route, Sender},
    origin::{self, BULK, EVENT, EVENTS, MODEL_PATH, SMALL, USAGE},
    process::Server,
    push,
};

const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Each client keeps its own HTTP/1.1 connection.
    Requests,
    /// All share one HTTP/2 connection.
    Multiplexed,
    /// Each request has a new connection.
    Connections,
    /// As `Requests`, and the figure is the median round trip.
    RoundTrip,
    Events {
        is_counted: bool,
    },
    /// A long prompt and a streamed reply, whose tokens are counted.
    ModelCall,
    Bulk,
    /// As `Bulk`, and the proxy does not open the connection.
    Tunnel,
    Push {
        has_rules: bool,
    },
    /// Streams that send one event and stay open.
    Hold(Held),
    /// As `Hold`, and the figure is what is still taken a minute after they end.
    Burst,
    Idle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    Stream,
    Gzip,
    Tunnel,
}

impl Shape {
    pub fn is_tunnel(self) -> bool {
        matches!(self, Self::Tunnel | Self::Hold(Held::Tunnel))
    }

    pub fn is_counted(self) -> bool {
        matches!(self, Self::ModelCall | Self::Events { is_counted: true })
    }

    /// Whether other proxies have nothing to compare with it.
    pub fn is_standins_own(self) -> bool {
        matches!(self, Self::Push { .. } | Self::Events { is_counted: true } | Self::Burst)
    }
}

pub struct Workload {
    pub name: &'static str,
    pub unit: &'static str,
    pub shape: Shape,
    pub origin_port: u16,
    pub is_usual: bool,
    clients: usize,
}

const fn workload(
    name: &'static str,
    shape: Shape,
    clients: usize,
    unit: &'static str,
) -> Workload {
    Workload { name, unit, shape, origin_port: origin::PORT, is_usual: true, clients }
}

const fn slow(workload: Workload) -> Workload {
    Workload { is_usual: false, ..workload }
}

pub fn named(name: &str) -> &'static Workload {
    WORKLOADS.iter().find(|workload| workload.name == name).expect("it is in the list")
}

pub static WORKLOADS: [Workload; 19] = [
    workload("h1", Shape::Requests, 32, "CPU µs a request"),
    workload("h2", Shape::Multiplexed, 32, "CPU µs a request"),
    Workload {
        origin_port: origin::HTTP1_PORT,
        ..workload("h1-origin", Shape::Requests, 32, "CPU µs a request")
    },
    workload("connect", Shape::Connections, 8, "CPU µs a connection"),
    workload("events", Shape::Events { is_counted: false }, 100, "CPU µs an event"),
    workload("events-counted", Shape::Events { is_counted: true }, 100, "CPU µs an event"),
    workload("model", Shape::ModelCall, 100, "CPU µs a call"),
    workload("bulk", Shape::Bulk, 1, "CPU ms a GiB"),
    workload("tunnel", Shape::Tunnel, 1, "CPU ms a GiB"),
    workload("push", Shape::Push { has_rules: false }, 1, "CPU ms a GiB"),
    workload("push-rules", Shape::Push { has_rules: true }, 1, "CPU ms a GiB"),
    workload("p50", Shape::RoundTrip, 1, "µs a round trip"),
    workload("hold", Shape::Hold(Held::Stream), 1000, "KiB a stream"),
    workload("hold-gzip", Shape::Hold(Held::Gzip), 1000, "KiB a stream"),
    workload("hold-tunnel", Shape::Hold(Held::Tunnel), 1000, "KiB a tunnel"),
    slow(workload("hold-500", Shape::Hold(Held::Stream), 500, "KiB a stream")),
    slow(workload("hold-5000", Shape::Hold(Held::Stream), 5000, "KiB a stream")),
    slow(workload("burst", Shape::Burst, 5000, "MiB kept")),
    workload("idle", Shape::Idle, 1, "MiB resident"),
];

#[derive(Default, Clone, Copy)]
pub struct Sample {
    /// In the workload's unit. A direct connection has none but its round trip.
    pub cost: Option<f64>,
    pub per_second: Option<f64>,
    pub p50: Option<f64>,
    pub p99: Option<f64>,
}

impl Workload {
    pub async fn measure(
        &self,
        route: Route,
        server: Option<&Server>,
        seconds: f64,
    ) -> Result<Sample, Error> {
        let routes = [Arc::new(route)];
        repeat(&routes, Shape::Requests, 1, Duration::from_millis(200)).await?;
        let before =
            server.map(|server| (server, server.cpu_microseconds(), server.resident_kib()));
        let added_kib = || before.map(|(server, _, resident)| server.resident_kib() - resident);
        let only = |cost| Ok(Sample { cost, ..Sample::default() });
        match self.shape {
            Shape::Idle => return only(before.map(|(.., resident)| resident / 1024.0)),
            Shape::Hold(held) => {
                let _open = timeout(3 * PATIENCE, hold(&routes[0], held, self.clients)).await??;
                return only(added_kib().map(|kib| kib / self.clients as f64));
            }
            Shape::Burst => {
                let open =
                    timeout(3 * PATIENCE, hold(&routes[0], Held::Gzip, self.clients)).await??;
                eprintln!("  {:.0} MiB at its height", added_kib().unwrap_or(0.0) / 1024.0);
                drop(open);
                tokio::time::sleep(Duration::from_secs(60)).await;
                return only(added_kib().map(|kib| kib / 1024.0));
            }
            _ => {}
        }
        let start = Instant::now();
        let times =
            repeat(&routes, self.shape, self.clients, Duration::from_secs_f64(seconds)).await?;
        let count = times.len() as f64;
        let (per_second, percentile) = (count / start.elapsed().as_secs_f64(), |p: usize| {
            times[times.len() * p / 100] as f64 / 1e3
        });
        let cpu = before.map(|(server, cpu, _)| (server.cpu_microseconds() - cpu) / count);
        let gibibytes = BULK as f64 / f64::from(1 << 30);
        let timed = Sample {
            cost: cpu,
            per_second: Some(per_second),
            p50: Some(percentile(50)),
            p99: Some(percentile(99)),
        };
        Ok(match self.shape {
            Shape::RoundTrip => Sample { cost: timed.p50, ..timed },
            Shape::ModelCall => Sample { cost: cpu, ..Sample::default() },
            Shape::Events { .. } => {
                Sample { cost: cpu.map(|cpu| cpu / EVENTS as f64), ..Sample::default() }
            }
            Shape::Bulk | Shape::Tunnel | Shape::Push { .. } => {
                let per_second = Some(per_second * gibibytes * 1024.0);
                Sample {
                    cost: cpu.map(|cpu| cpu / 1e3 / gibibytes),
                    per_second,
                    ..Sample::default()
                }
            }
            _ => timed,
        })
    }
}

/// The nanoseconds that each exchange took, sorted. The clients take the routes in turn.
pub async fn repeat(
    routes: &[Arc<Route>],
    shape: Shape,
    clients: usize,
    duration: Duration,
) -> Result<Vec<u128>, Error> {
    let (path, length) = match shape {
        Shape::Bulk | Shape::Tunnel => ("/bulk", BULK),
        Shape::Push { .. } => (push::PATH, SMALL),
        Shape::Events { .. } => ("/events", EVENTS * EVENT.len()),
        Shape::ModelCall => (MODEL_PATH, EVENTS * EVENT.len() + USAGE.len()),
        _ => ("/v1/chat/completions", SMALL),
    };
    let shared = match shape {
        Shape::Multiplexed => match routes[0].connect("h2").await? {
            Sender::Http2(sender) => Some(sender),
            Sender::Http1(_) => return Err("no HTTP/2".into()),
        },
        _ => None,
    };
    let (start, mut tasks) = (Instant::now(), JoinSet::new());
    for route in routes.iter().cycle().take(clients) {
        let (route, mut kept) = (route.clone(), shared.clone().map(Sender::Http2));
        tasks.spawn(timeout(duration + PATIENCE, async move {
            let mut times = Vec::new();
            while start.elapsed() < duration {
                let began = Instant::now();
                let mut sender = route.reuse(kept.take()).await?;
                route.exchange(&mut sender, path, length).await?;
                times.push(began.elapsed().as_nanos());
                kept = (shape != Shape::Connections).then_some(sender);
            }
            Ok::<_, Error>(times)
        }));
    }
    let mut times = Vec::new();
    while let Some(done) = tasks.join_next().await {
        times.extend(done???);
    }
    times.sort_unstable();
    Ok(times)
}

pub async fn hold(
    route: &Route,
    held: Held,
    streams: usize,
) -> Result<Vec<(Sender, hyper::body::Incoming)>, Error> {
    let (path, mut open) = (if held == Held::Gzip { "/hold-gzip" } else { "/hold" }, Vec::new());
    for _ in 0..streams {
        let mut sender = route.connect("http/1.1").await?;
        let mut body = timeout(Duration::from_secs(5), route.post(&mut sender, path)).await??;
        timeout(Duration::from_secs(5), body.frame()).await?.ok_or("the stream ended")??;
        open.push((sender, body));
    }
    Ok(open)
}
