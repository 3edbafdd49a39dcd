//! Measures proxies side by side on the same work: `cargo bench --bench end_to_end`.
//!
//! It runs on Linux, in a network namespace that has only loopback. The proxy has one core to
//! itself, and the client and the mock API share another. Cost is the proxy's own CPU time, so a
//! slow client cannot hide it. Proxies take turns, and each figure is the median of the rounds.

mod gateway;
mod load;
mod origin;
mod process;
mod proxies;
mod push;
mod report;
mod workloads;

use std::{os::unix::process::CommandExt, path::PathBuf, process::Command, time::Duration};

use clap::Parser;

use self::{gateway::Bench, process::Server, report::Samples, workloads::WORKLOADS};

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Parser)]
struct Options {
    /// Those that are not installed are left out. `standin-grown` has 20,000 rules and 100 credentials
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "direct,standin,release,nginx,nginx-h2,haproxy,nono,squid,mitmproxy"
    )]
    proxies: Vec<String>,
    /// [default: all but the slow `hold-500`, `hold-5000` and `burst`]
    #[arg(long, value_delimiter = ',', value_parser = WORKLOADS.each_ref().map(|workload| workload.name))]
    workloads: Vec<String>,
    /// Measure a gateway with 1,000 tenants, in place of the workloads
    #[arg(long)]
    gateway: bool,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Draw the costs as an SVG chart too
    #[arg(long)]
    chart: Option<PathBuf>,
    /// The binary to measure
    #[arg(long, env = "STANDIN", default_value = env!("CARGO_BIN_EXE_standin"))]
    standin: PathBuf,
    /// A second binary, such as that of `deploy/optimise`, to measure as the proxy `release`
    #[arg(long)]
    release: Option<PathBuf>,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    isolated: bool,
    /// The mock API's process: it serves from this folder's certificate.
    #[arg(long, hide = true)]
    origin: Option<PathBuf>,
}

fn main() -> Result<(), Error> {
    let options = Options::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(work) = &options.origin {
        return runtime.block_on(origin::serve(work));
    }
    if !options.isolated {
        let as_user: &[&str] = if rustix::process::getuid().is_root() {
            &[]
        } else {
            &["--map-current-user", "--keep-caps"]
        };
        let mut again = Command::new("unshare");
        again.args(as_user).args([
            "--net",
            "sh",
            "-c",
            r#"ip link set lo up && ulimit -n "$(ulimit -Hn)" && exec "$@" --isolated"#,
            "sh",
        ]);
        return Err(again.args(std::env::args_os()).exec().into());
    }

    let [client_core, proxy_core] = process::two_cores()?;
    let work = tempfile::tempdir()?;
    origin::make_certificates(work.path())?;
    let own = std::env::current_exe()?.display().to_string();
    let _origin = Server::start(
        &[own, "--origin".into(), ".".into()],
        &[],
        origin::PORT,
        client_core,
        work.path(),
    )?;

    let binary = options.standin.canonicalize()?;
    if options.gateway {
        let duration = Duration::from_secs_f64(options.seconds);
        let bench = Bench { work: work.path(), binary: &binary, core: proxy_core, duration };
        let rounds = (0..options.rounds).map(|_| runtime.block_on(bench.round()));
        print!("{}", gateway::table(&rounds.collect::<Result<Vec<_>, _>>()?));
        return Ok(());
    }

    let chosen = || {
        WORKLOADS.iter().filter(|w| {
            (options.workloads.is_empty() && w.is_usual)
                || options.workloads.iter().any(|name| name == w.name)
        })
    };
    let release = options.release.as_ref().map(|path| path.canonicalize()).transpose()?;
    let mut samples = Samples::default();
    for round in 1..=options.rounds {
        for (workload, name) in
            chosen().flat_map(|workload| options.proxies.iter().map(move |name| (workload, name)))
        {
            let (kind, binary) = match (name.as_str(), &release) {
                ("release", Some(release)) => ("standin", release),
                ("release", None) => continue,
                (name, _) => (name, &binary),
            };
            let Some(proxy) = proxies::configure(kind, workload, work.path(), binary)? else {
                continue;
            };
            eprintln!("round {round}: {} through {name}", workload.name);
            let start = |command| {
                Server::start(command, &proxy.env, proxies::PORT, proxy_core, work.path())
            };
            let server = proxy.command.as_deref().map(start).transpose()?;
            let route = proxy.route(workload, work.path())?;
            let sample =
                runtime.block_on(workload.measure(route, server.as_ref(), options.seconds));
            samples.add(
                name,
                workload.name,
                sample.map_err(|error| eprintln!("  failed: {error}")).ok(),
            );
        }
    }
    print!("{}", samples.tables());
    Ok(options.chart.map_or(Ok(()), |path| std::fs::write(path, samples.chart()))?)
}
