//! The options of `gateway`.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use super::{ServeOptions, counters::CountersOptions};
use crate::{app::Failure, gateway::DoorOptions, proxy::Bounds};

#[derive(clap::Args)]
pub struct GatewayOptions {
    /// The folder of tenants: each NAME.yaml is a policy file with `clients`. It is always watched
    #[arg(long, value_name = "DIR", env = "STANDIN_TENANTS")]
    pub tenants: PathBuf,

    /// The folder of secrets: a tenant's variable is the file DIR/NAME/VARIABLE
    #[arg(long, value_name = "DIR", env = "STANDIN_KEYS")]
    pub keys: Option<PathBuf>,

    /// 64 hex digits from which placeholders follow, for replicas to share [default: in the state folder]
    #[arg(long, value_name = "FILE", env = "STANDIN_SEED_FILE")]
    pub seed_file: Option<PathBuf>,

    /// Write no share folders, whatever --share says, as when every sandbox uses `standin join`
    #[arg(long, env = "STANDIN_NO_SHARE", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_share: bool,

    /// After SIGTERM, how long to go on accepting while balancers notice, before --drain begins
    #[arg(long, value_name = "DURATION", env = "STANDIN_DRAIN_DELAY", default_value = "5s", value_parser = super::duration)]
    pub drain_delay: Duration,

    /// How many connections one tenant may have open
    #[arg(long, value_name = "N", env = "STANDIN_TENANT_CONNECTIONS", default_value_t = 4096, value_parser = count())]
    tenant_connections: u32,

    /// How many requests one tenant may have under way
    #[arg(long, value_name = "N", env = "STANDIN_TENANT_STREAMS", default_value_t = 4096, value_parser = count())]
    tenant_streams: u32,

    /// How much memory the bodies of one tenant's requests and replies may take
    #[arg(long, value_name = "SIZE", env = "STANDIN_TENANT_MEMORY", default_value = "256MiB", value_parser = size)]
    tenant_memory: usize,

    #[command(flatten)]
    pub serve: ServeOptions,
    #[command(flatten)]
    pub door: DoorOptions,
    #[command(flatten)]
    pub counters: CountersOptions,
}

fn count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=1 << 24)
}

fn size(typed: &str) -> Result<usize, &'static str> {
    let typed = typed.trim().to_ascii_lowercase();
    let (number, unit) = typed.split_at(typed.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let unit = match unit.trim() {
        "m" | "mb" | "mi" | "mib" => Some(1 << 20),
        "g" | "gb" | "gi" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse::<usize>().ok().zip(unit).and_then(|(n, unit)| n.checked_mul(unit));
    bytes.filter(|bytes| *bytes > 0).ok_or("write a size with its unit, such as 256MiB or 2GiB")
}

impl GatewayOptions {
    pub fn bounds(&self) -> Bounds {
        Bounds {
            connections: self.tenant_connections,
            streams: self.tenant_streams,
            memory: self.tenant_memory,
        }
    }

    pub fn threads(&self) -> NonZeroUsize {
        let cores = || std::thread::available_parallelism().ok();
        self.serve.threads.or_else(cores).unwrap_or(NonZeroUsize::MIN)
    }

    /// Refuses those of `serve`'s options that have no meaning among tenants.
    pub fn check(&self) -> Result<(), Failure> {
        let message = if self.serve.client_token_file.is_some() {
            "a gateway takes no --client-token-file: give each tenant `clients: [{token_file: FILE}]`"
        } else if self.serve.selection.ask {
            "a gateway has nobody to ask: leave out --ask"
        } else {
            return Ok(());
        };
        Err(Failure::new(message))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_needs_its_unit() {
        let sizes = [" 256MiB", "256 mb", "256Mi", "2G", "256", "0MiB", "1.5GiB", "MiB", "-1M"];
        let [small, large] = [Some(256 << 20), Some(2 << 30)];
        let expected = [small, small, small, large, None, None, None, None, None];
        assert_eq!(sizes.map(|typed| super::size(typed).ok()), expected);
    }
}
