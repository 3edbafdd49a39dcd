//! The options that name the store in which a gateway's replicas count together.

use std::path::{Path, PathBuf};

use redis::{Client, IntoConnectionInfo, TlsCertificates};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use url::Url;
use zeroize::Zeroizing;

use crate::{
    app::Failure,
    disk, environment,
    tenant::counters::{Connector, Counters},
};

const VARIABLE: &str = "STANDIN_COUNTERS";
const MAX_PASSWORD: u64 = 16 << 10;
const MAX_BUNDLE: u64 = 4 << 20;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Replicas")]
pub struct CountersOptions {
    /// Count rates and budgets in this Valkey or Redis, with every replica: redis://HOST:PORT/DB, or rediss:// for TLS
    // Not parsed by clap, whose errors would quote a password.
    #[arg(long, value_name = "URL", env = VARIABLE, hide_env_values = true)]
    counters: Option<String>,

    /// That store's password, read again for each new connection
    #[arg(
        long,
        value_name = "FILE",
        env = "STANDIN_COUNTERS_PASSWORD_FILE",
        requires = "counters"
    )]
    counters_password_file: Option<PathBuf>,

    /// Trust these roots for that store, in place of the system's
    #[arg(long, value_name = "FILE", env = "STANDIN_COUNTERS_CA", requires = "counters")]
    counters_ca: Option<PathBuf>,
}

impl CountersOptions {
    /// A mistake in the options stops the start. A store that is down does not.
    pub async fn start(&self, state: &Path) -> Result<Option<Counters>, Failure> {
        let Some(typed) = &self.counters else { return Ok(None) };
        let url = store_url(typed).map_err(|why| Failure::new(format!("--counters: {why}")))?;
        if url.password().is_some() && environment::var(VARIABLE).as_ref() != Some(typed) {
            tracing::warn!(
                "every user of this machine can read the password in --counters: use --counters-password-file"
            );
        }
        let (address, options) = (without_password(&url), self.clone());
        let client = Box::new(move || options.client(&url));
        client().map_err(Failure::new)?;
        let folder = state.join("unrecorded");
        let started = Counters::start(Connector { address, client }, folder.clone()).await;
        started.map(Some).map_err(|error| Failure::new(format!("{}: {error}", folder.display())))
    }

    fn client(&self, url: &Url) -> Result<Client, String> {
        let read = |flag: &str, path: &Path, limit| {
            let text = disk::read_text(path, limit).map(Zeroizing::new);
            text.map_err(|error| format!("{flag} {}: {error}", path.display()))
        };
        let invalid = |error| format!("--counters: {error}");
        let mut info = url.as_str().into_connection_info().map_err(invalid)?;
        if let Some(path) = &self.counters_password_file {
            let password = read("--counters-password-file", path, MAX_PASSWORD)?;
            if password.trim().is_empty() {
                return Err(format!("--counters-password-file {}: it is empty", path.display()));
            }
            let settings = info.redis_settings().clone().set_password(password.trim());
            info = info.set_redis_settings(settings);
        }
        let Some(path) = &self.counters_ca else { return Client::open(info).map_err(invalid) };
        if !matches!(url.scheme(), "rediss" | "valkeys") {
            return Err("--counters-ca is for TLS: start --counters with rediss://".to_owned());
        }
        let roots = read("--counters-ca", path, MAX_BUNDLE)?;
        let unusable =
            || format!("--counters-ca {}: it must hold certificates in PEM", path.display());
        CertificateDer::from_pem_slice(roots.as_bytes()).map_err(|_| unusable())?;
        let tls = TlsCertificates { client_tls: None, root_cert: Some(roots.as_bytes().into()) };
        Client::build_with_tls(info, tls).map_err(|_| unusable())
    }
}

/// A password with a `/`, `?` or `#` in it spills into the other parts, so none of those is shown.
fn store_url(typed: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "redis" | "rediss" | "valkey" | "valkeys")
            && url.has_host()
            && url.path().trim_matches('/').bytes().all(|byte| byte.is_ascii_digit())
            && url.query().or(url.fragment()).is_none()
    };
    Url::parse(typed.trim()).ok().filter(is_plain).ok_or(
        "write redis://HOST:PORT or rediss://HOST:PORT, with USER@ and /DATABASE_NUMBER if need be, and give a password by --counters-password-file",
    )
}

fn without_password(url: &Url) -> String {
    let host_on = &url[url::Position::BeforeHost..];
    format!("{}://{host_on}", url.scheme())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_password_or_not_at_all() {
        for (typed, shown) in [
            (" REDIS://store:6379/2\n", Some("redis://store:6379/2")),
            ("rediss://user:hunter2@[2001:db8::1]", Some("rediss://[2001:db8::1]")),
            ("redis://:hun@ter2@store", Some("redis://store")),
            ("redis://user:12/hunter2@store", None),
            ("redis://user:12?hunter2@store", None),
            ("rediss://store#insecure", None),
            ("store:6379", None),
            ("https://store", None),
        ] {
            assert_eq!(store_url(typed).ok().as_ref().map(without_password).as_deref(), shown);
        }
    }
}
