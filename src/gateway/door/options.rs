//! The options that say how clients prove who they are, and how they know the gateway.

use std::{path::PathBuf, time::Duration};

use crate::upstream::PeerUrl;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct DoorOptions {
    /// Speak only TLS to clients, with this certificate. The file is followed as it changes
    #[arg(long, value_name = "FILE", env = "STANDIN_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, value_name = "FILE", env = "STANDIN_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Have sandboxes trust these CAs too, while the CA is rotated. The file may be empty
    #[arg(long, value_name = "FILE", env = "STANDIN_CA_ALSO")]
    pub ca_also: Option<PathBuf>,

    /// The API server that reviews service accounts' tokens [default: in a pod, its cluster's]
    #[arg(long, value_name = "URL", env = "STANDIN_KUBE_API", value_parser = PeerUrl::parse)]
    pub kube_api: Option<PeerUrl>,

    /// The API server's CA [default: the pod's ca.crt]
    #[arg(long, value_name = "FILE", env = "STANDIN_KUBE_CA")]
    pub kube_ca: Option<PathBuf>,

    /// The gateway's own token for the API server [default: the pod's]
    #[arg(long, value_name = "FILE", env = "STANDIN_KUBE_TOKEN_FILE")]
    pub kube_token_file: Option<PathBuf>,

    /// The audience that a service account's token must be for
    #[arg(long, value_name = "NAME", env = "STANDIN_AUDIENCE", default_value = "standin")]
    pub audience: String,

    /// How long the API server's word on a pod is kept
    #[arg(long, value_name = "DURATION", env = "STANDIN_REVIEW_EVERY", default_value = "15s", value_parser = up_to_a_day)]
    pub review_every: Duration,

    /// How much longer a known pod goes on while the API server gives no answer
    #[arg(long, value_name = "DURATION", env = "STANDIN_REVIEW_GRACE", default_value = "5m", value_parser = up_to_a_day)]
    pub review_grace: Duration,
}

impl DoorOptions {
    pub fn is_tls(&self) -> bool {
        self.tls_cert.is_some()
    }
}

fn up_to_a_day(typed: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(typed.trim()).ok().filter(|it| it.as_secs() <= 86_400);
    duration.ok_or("write a time of up to a day, with its unit, such as 30s or 5m")
}
