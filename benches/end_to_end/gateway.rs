//! What `standin gateway` costs beside `standin serve`: `--gateway`.

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Error,
    load::{Route, trusting},
    origin::{self, SECRET},
    process::{self, Server},
    proxies::{self, PORT},
    workloads::{Held, Shape, hold, named, repeat},
};

const TENANTS: usize = 1000;
const STREAMS: usize = 10_000;
const CLIENTS: usize = 32;
const FLOODERS: usize = 256;
const FLOODING_TENANT: usize = 1;

pub struct Bench<'a> {
    pub work: &'a Path,
    pub binary: &'a Path,
    pub core: usize,
    pub duration: Duration,
}

/// Each figure has its name.
pub type Figures = Vec<(&'static str, f64)>;

impl Bench<'_> {
    pub async fn round(&self) -> Result<Figures, Error> {
        let [shared, apart] = self.under_serve().await?;
        let alone = self.start(1)?.resident_kib();
        let gateway = self.start(TENANTS)?;
        let idle = gateway.resident_kib();
        let route = |tenant| self.route(tenant, origin::PORT);
        let mut figures = vec![("KiB an idle tenant", (idle - alone) / (TENANTS - 1) as f64)];

        let mut open = Vec::new();
        for tenant in 0..TENANTS {
            open.push(hold(&*route(tenant)?, Held::Stream, STREAMS / TENANTS).await?);
        }
        let busy = gateway.resident_kib() - idle;
        let one = self.cost(&gateway, &[route(0)?]).await?;
        let many = (0..CLIENTS).map(|tenant| self.route(tenant, origin::HTTP1_PORT));
        let many = self.cost(&gateway, &many.collect::<Result<Vec<_>, _>>()?).await?;
        let quiet = self.p99(route(0)?).await?;
        let flooded = self.p99_beside_a_flood(route(0)?).await?;
        figures.extend([
            ("KiB a stream, with a tenth of an origin's connection", busy / STREAMS as f64),
            ("`h1` under `serve`, CPU µs a request", shared),
            ("`h1` from one tenant, CPU µs a request", one),
            ("that ÷ `serve`", one / shared),
            ("`h1-origin` under `serve`, CPU µs a request", apart),
            ("`h1-origin` from 32 tenants, CPU µs a request", many),
            ("those ÷ `serve`", many / apart),
            ("a tenant's p99 alone, µs", quiet),
            ("its p99 beside a flood, µs", flooded),
            ("that ÷ alone", flooded / quiet),
            ("seconds until a changed file is in force", self.reload(&gateway).await?),
        ]);
        Ok(figures)
    }

    /// The costs of `h1` and `h1-origin`, with as many streams open as the gateway will have.
    async fn under_serve(&self) -> Result<[f64; 2], Error> {
        let mut costs = [0.0; 2];
        for (cost, workload) in costs.iter_mut().zip(["h1", "h1-origin"].map(named)) {
            let proxy = proxies::configure("standin", workload, self.work, self.binary)?;
            let proxy = proxy.ok_or("standin has every workload")?;
            let command = proxy.command.as_deref().unwrap_or_default();
            let server = Server::start(command, &proxy.env, PORT, self.core, self.work)?;
            let route = Arc::new(proxy.route(workload, self.work)?);
            // Over HTTP/1.1 they would need more descriptors than a process may usually have.
            let streams = if workload.origin_port == origin::PORT { STREAMS } else { 0 };
            let _open = hold(&route, Held::Stream, streams).await?;
            *cost = self.cost(&server, &[route]).await?;
        }
        Ok(costs)
    }

    fn write_tenant(&self, tenant: usize, rules: usize) -> Result<(), Error> {
        let hosts = [origin::PORT, origin::HTTP1_PORT, origin::FLOOD_PORT];
        let inject = hosts.map(|port| format!("localhost:{port}"));
        let policy = json!({
            "clients": [{ "token_file": format!("../tokens/{tenant}") }],
            "allow_private": ["127.0.0.0/8"],
            "allow": proxies::unused_rules(rules),
            "credentials": [{ "service": "mock", "env": "MOCK_API_KEY", "inject": inject }],
        });
        for (file, text) in [
            (format!("tokens/{tenant}"), format!("token-{tenant}")),
            (format!("keys/t{tenant}/MOCK_API_KEY"), SECRET.to_owned()),
            (format!("tenants/t{tenant}.yaml"), policy.to_string()),
        ] {
            let path = self.work.join(file);
            fs::create_dir_all(path.parent().unwrap_or(self.work))?;
            fs::write(path, text)?;
        }
        Ok(())
    }

    fn start(&self, tenants: usize) -> Result<Server, Error> {
        let _ = fs::remove_dir_all(self.work.join("tenants"));
        (0..tenants).try_for_each(|tenant| self.write_tenant(tenant, 20))?;
        let line = format!(
            "gateway --tenants tenants --keys keys --listen 127.0.0.1:{PORT} --share shares --upstream-ca ca.pem"
        );
        let words = line.split(' ').map(str::to_owned);
        let command = Vec::from_iter([self.binary.display().to_string()].into_iter().chain(words));
        Server::start(&command, &[], PORT, self.core, self.work)
    }

    fn route(&self, tenant: usize, port: u16) -> Result<Arc<Route>, Error> {
        let share = self.work.join(format!("shares/t{tenant}"));
        Ok(Arc::new(Route {
            proxy: Some(PORT),
            token: Some(format!("token-{tenant}")),
            port,
            authorization: format!("Bearer {}", proxies::placeholder(&share)?),
            tls: trusting(&share.join("ca.pem"))?,
        }))
    }

    async fn cost(&self, server: &Server, routes: &[Arc<Route>]) -> Result<f64, Error> {
        repeat(routes, Shape::Requests, CLIENTS, Duration::from_millis(200)).await?;
        let before = server.cpu_microseconds();
        let times = repeat(routes, Shape::Requests, CLIENTS, self.duration).await?;
        Ok((server.cpu_microseconds() - before) / times.len() as f64)
    }

    async fn p99(&self, route: Arc<Route>) -> Result<f64, Error> {
        let times = repeat(&[route], Shape::RoundTrip, 1, self.duration).await?;
        Ok(times[times.len() * 99 / 100] as f64 / 1e3)
    }

    /// The flood's clients and origin give way to the others on their core, so that the wait that
    /// is measured is the gateway's.
    async fn p99_beside_a_flood(&self, route: Arc<Route>) -> Result<f64, Error> {
        let flooding = self.route(FLOODING_TENANT, origin::FLOOD_PORT)?;
        let (lead, duration) = (Duration::from_secs(1), self.duration);
        let flood = process::in_the_background(async move {
            repeat(&[flooding], Shape::Requests, FLOODERS, duration + 2 * lead).await.map(drop)
        });
        tokio::time::sleep(lead).await;
        let p99 = self.p99(route).await;
        flood.join().map_err(|_| "the flood panicked")?.and(p99)
    }

    async fn reload(&self, gateway: &Server) -> Result<f64, Error> {
        let began = Instant::now();
        self.write_tenant(TENANTS / 2, 21)?;
        while !gateway.log().contains("reloaded") && began.elapsed().as_secs() < 30 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let took = began.elapsed();
        tokio::time::sleep(Duration::from_secs(1)).await;
        match gateway.log().matches("reloaded").count() {
            1 => Ok(took.as_secs_f64()),
            count => Err(format!("one file changed, and {count} tenants were reloaded").into()),
        }
    }
}

/// The median of each figure.
pub fn table(rounds: &[Figures]) -> String {
    let names = rounds.first().into_iter().flatten().map(|(name, _)| name);
    let rows = names.enumerate().map(|(at, name)| {
        let mut values = Vec::from_iter(rounds.iter().map(|figures| figures[at].1));
        values.sort_by(f64::total_cmp);
        format!("| {name} | {:.2} |\n", values[values.len() / 2])
    });
    format!("| gateway | |\n|---|--:|\n{}", String::from_iter(rows))
}
