//! Assembles a proxy from its options, for `serve` and `run` alike.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use zeroize::Zeroizing;

use super::{
    Failure,
    listen::{Address, Claimed},
    options::ProxyOptions,
};
use crate::{
    compat::clearance::Imitation,
    credential::{Seed, VaultSettings},
    disk, environment,
    proxy::{Access, Proxy, health},
    report::{Audit, AuditTarget, Metrics, Reporter},
    state::AUDIT_LOG,
    tenant::{Generation, Tenant},
    tls::{Ca, Leaves, Roots},
    upstream::{Dialer, UpstreamProxy},
};

const MAX_PEM: u64 = 1 << 20;

pub fn vault_settings(seed: Seed, metrics: &Arc<Metrics>) -> VaultSettings {
    let metrics = metrics.clone();
    VaultSettings {
        seed,
        logins: None,
        on_masked: Arc::new(move |service| metrics.masked.with_label_values(&[service]).inc()),
    }
}

/// What `serve` and `run` each provide in their own way.
pub struct Parts {
    pub generation: Arc<Generation>,
    pub reporter: Arc<Reporter>,
    pub ca: Ca,
    pub roots: Roots,
    pub access: Access,
    pub imitation: Option<Arc<Imitation>>,
    pub state_folder: PathBuf,
    /// Where the proxy listens on this machine, so that it never dials itself.
    pub listeners: Vec<SocketAddr>,
}

impl ProxyOptions {
    /// The CA that the person brought, if any.
    pub fn own_ca(&self) -> Result<Option<Ca>, Failure> {
        let Some((certificate, key)) = self.ca_cert.as_ref().zip(self.ca_key.as_ref()) else {
            return Ok(None);
        };
        let read = |path: &Path| {
            let text = disk::read_text(path, MAX_PEM).map(Zeroizing::new);
            text.map_err(|error| Failure::new(format!("cannot read {}: {error}", path.display())))
        };
        let ca = Ca::from_pem(&read(certificate)?, &read(key)?, SystemTime::now());
        ca.map(Some).map_err(|error| {
            Failure::new(format!(
                "--ca-cert {} and --ca-key {}: {error}",
                certificate.display(),
                key.display()
            ))
        })
    }

    /// Without `--audit`, the log is in `folder`.
    pub fn reporter(&self, folder: &Path, metrics: Arc<Metrics>) -> Result<Arc<Reporter>, Failure> {
        let path = self.audit.clone().unwrap_or_else(|| folder.join(AUDIT_LOG));
        let target = match &self.audit {
            Some(path) if path == Path::new("-") => AuditTarget::Stdout,
            Some(path) => AuditTarget::Appended(path.clone()),
            None => AuditTarget::Rotated(path.clone()),
        };
        let audit = Audit::open(target).map_err(|error| {
            Failure::new(format!("cannot open the audit log {}: {error}", path.display()))
        })?;
        Ok(Reporter::new(audit, metrics))
    }

    /// A note for the person, if other tools on this machine use a corporate proxy and we will not.
    pub fn unused_proxy(&self) -> Option<&'static str> {
        (self.upstream_proxy.is_none() && proxy_variable("https_proxy").is_some()).then_some(
            "HTTPS_PROXY is set, which standin does not follow: if hosts must be reached through that proxy, pass it as --upstream-proxy",
        )
    }

    pub fn corporate_proxy(&self) -> Result<Option<UpstreamProxy>, Failure> {
        Ok((self.upstream_proxy.as_deref().map(str::parse).transpose()?).map(
            |proxy: UpstreamProxy| proxy.except(&proxy_variable("no_proxy").unwrap_or_default()),
        ))
    }

    pub fn claim_metrics(&self) -> Result<Option<Claimed>, Failure> {
        self.metrics.map(|address| Claimed::new(&Address::Tcp(address), "--metrics")).transpose()
    }

    /// Builds the proxy and serves its metrics. The caller gives it listeners.
    pub fn start(&self, mut parts: Parts) -> Result<Arc<Proxy>, Failure> {
        let (upstream_proxy, metrics) = (self.corporate_proxy()?, self.claim_metrics()?);
        parts.listeners.extend(metrics.as_ref().and_then(|claimed| claimed.address.tcp()));
        let mut dialer = Dialer::new(parts.roots.client_config(), upstream_proxy, parts.listeners)
            .suggesting(self.unused_proxy());
        if let Some(imitation) = &parts.imitation {
            dialer = imitation.adapt(dialer);
        }
        let expires = self.ttl.map(|ttl| SystemTime::now() + ttl);
        let tenant = Tenant::new(parts.generation, parts.reporter, &parts.state_folder, expires);
        let persona = parts.imitation.map(|imitation| imitation as _);
        let proxy = Proxy::new(tenant, parts.access, Leaves::new(parts.ca)?, dialer, persona);
        if let Some(claimed) = metrics {
            tracing::info!("metrics on http://{}/metrics", claimed.address);
            proxy.listening.lock().push(claimed.address.to_string());
            tokio::spawn(health::serve(proxy.clone(), claimed.open_tcp()?));
        }
        Ok(proxy)
    }
}

/// As curl reads one: in lower case, or else in capitals.
fn proxy_variable(name: &str) -> Option<String> {
    let set = |name: &str| environment::var(name).filter(|value| !value.trim().is_empty());
    set(name).or_else(|| set(&name.to_ascii_uppercase()))
}

/// Call it once the runtime has ended, when every request has left its line.
pub fn close_audit(reporter: &Reporter) -> Result<(), Failure> {
    match reporter.audit.close() {
        0 => Ok(()),
        lost => Err(Failure::new(format!("{lost} lines of the audit log could not be written"))
            .with_status(1)),
    }
}
