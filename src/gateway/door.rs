//! Gives each connection its tenant, by the token in its first request, and takes that away when
//! the token no longer proves it. `join`'s own requests are answered here.

pub mod account;
mod api;
mod files;
mod options;
mod proof;
mod register;
mod reviews;

use std::{io, path::Path, sync::Arc};

use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::{io::AsyncWriteExt, sync::watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::options::DoorOptions;
use self::{
    api::ApiServer,
    proof::{Lease, Prover, refused},
    register::Register,
    reviews::Reviews,
};
use super::Tenants;
use crate::{
    http::{
        carriage::{self, CARRY, SHARE, TRUST_HEADER, Token, UPGRADE},
        opening::{self, Opening},
        wire::Wire,
    },
    proxy::{Client, Proxy},
    report::AuditEntry,
    sandbox::share::Handout,
    source::{Claim, Draft},
    stop::{Failure, Stop},
    tls::{Ca, Leaves, Roots, hello::HANDSHAKE},
};

pub struct Door {
    prover: Arc<Prover>,
    tls: Option<watch::Receiver<Arc<ServerConfig>>>,
    ca: watch::Receiver<Arc<Ca>>,
    named_roots: Vec<CertificateDer<'static>>,
}

impl Door {
    /// From here on, `leaves` follows the CA's files. `own_ca` names its certificate and key.
    pub fn new(
        options: &DoorOptions,
        leaves: &Leaves,
        roots: &Roots,
        own_ca: Option<(&Path, &Path)>,
    ) -> Result<Arc<Self>, String> {
        let listener = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
        let tls =
            listener.map(|(certificate, key)| files::listener(certificate, key)).transpose()?;
        files::ca(leaves, own_ca, options.ca_also.as_deref())?;
        let reviews = ApiServer::find(options)?.map(|api| Reviews::new(api, options));
        let prover = Arc::new(Prover { register: Register::default(), reviews });
        Ok(Arc::new(Self { prover, tls, ca: leaves.ca(), named_roots: roots.named().to_vec() }))
    }

    /// Gives a tenant the draft's clients. An error changes nothing.
    pub fn enrol(&self, name: &Arc<str>, draft: &Draft) -> Result<(), String> {
        let claims = Vec::from_iter(draft.clients.iter().map(|placed| &placed.item));
        (self.prover.register.enrol(name, &claims))
            .map_err(|(position, why)| draft.clients[position].place.error(why).to_string())?;
        let has_accounts = claims.iter().any(|claim| matches!(claim, Claim::ServiceAccount(_)));
        if claims.is_empty() {
            tracing::warn!(
                "warning: tenant {name} serves nobody: give it `clients: [{{ service_account: NAMESPACE/NAME }}]`, or a `token_file` there"
            );
        } else if has_accounts && self.prover.reviews.is_none() {
            tracing::warn!(
                "warning: tenant {name} has service accounts, which no API server is there to prove: pass --kube-api"
            );
        }
        Ok(())
    }

    pub fn dismiss(&self, name: &str) {
        self.prover.register.dismiss(name);
    }

    /// Call it once the tenants that were there at the start are enrolled.
    pub fn open(&self) {
        self.prover.register.open();
        let prover = self.prover.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(files::LOOK_EVERY).await;
                let prover = prover.clone();
                let _ = tokio::task::spawn_blocking(move || prover.register.reread()).await;
            }
        });
    }

    /// Gives the connection back with its first request unread, unless that has been answered.
    pub async fn admit(&self, wire: Wire, tenants: &Tenants) -> Option<(Wire, Arc<Proxy>, Client)> {
        let mut wire = self.secure(wire, tenants).await?;
        let (offers, offered) = watch::channel(Token::default());
        let known = match wire.peek(opening::read).await {
            Ok(Ok(opening)) => {
                self.identify(&opening, offered, tenants).await.map(|it| (opening, it))
            }
            Ok(Err(httparse::Error::TooManyHeaders)) => Err(too_large()),
            Ok(Err(_)) if wire.unread()[0] == HANDSHAKE => {
                let why = "a client spoke TLS to a listener that has none";
                Err(Failure::BadRequest
                    .because(why)
                    .mended_by("use http://, or give the gateway --tls-cert"))
            }
            Ok(Err(error)) => {
                Err(Failure::BadRequest.because(format!("a request is malformed: {error}")))
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(too_large()),
            Err(_) => return None,
        };
        let (opening, (lease, proxy)) = match known {
            Ok(known) => known,
            Err(stop) => {
                tenants.turn_away(wire, stop).await;
                return None;
            }
        };

        let (name, revoked) = (lease.proof.member.name.clone(), CancellationToken::new());
        let proof = if opening.request == SHARE.as_bytes() {
            let _ = self.hand_out(wire, &lease.proof.member.tenant, &proxy).await;
            return None;
        } else if opening.request == CARRY.as_bytes() {
            wire.consume(opening.length);
            let trust = self.ca.borrow().fingerprint();
            let reply = format!(
                "HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}{TRUST_HEADER}: {trust}\r\n\r\n"
            );
            wire.write_all(reply.as_bytes()).await.and(wire.flush().await).ok()?;
            let (carried, sorting) = carriage::unpack(wire, offers);
            tokio::spawn(revoked.clone().run_until_cancelled_owned(sorting));
            wire = carried;
            None
        } else {
            opening.authorization
        };
        tokio::spawn(revoked.clone().run_until_cancelled_owned(revoke(
            lease,
            proxy.clone(),
            revoked.clone(),
        )));
        Some((wire, proxy, Client { name, revoked, proof }))
    }

    async fn secure(&self, mut wire: Wire, tenants: &Tenants) -> Option<Wire> {
        let Some(config) = self.tls.as_ref().map(|config| config.borrow().clone()) else {
            return Some(wire);
        };
        if wire.peek(|bytes| bytes.first().copied()).await.ok()? != HANDSHAKE {
            let stop = Failure::BadRequest
                .because("this gateway speaks only TLS: use https:// in its URL");
            tenants
                .turn_away(wire, stop.mended_by("give the client the gateway's https:// URL"))
                .await;
            return None;
        }
        let failed = |error: io::Error| {
            let stop =
                Failure::ClientTls.because(format!("no TLS with a client of the gateway: {error}"));
            let fix = "have the client trust the CA of --tls-cert, as with join's --gateway-ca";
            stop.mended_by(fix).record(&mut AuditEntry::new(&tenants.reporter, None));
        };
        TlsAcceptor::from(config).accept(wire).await.map_err(failed).ok().map(Wire::over)
    }

    async fn identify(
        &self,
        opening: &Opening,
        offered: watch::Receiver<Token>,
        tenants: &Tenants,
    ) -> Result<(Lease, Arc<Proxy>), Stop> {
        let token = opening.authorization.as_ref().and_then(opening::token).ok_or_else(|| {
            refused(
                "this gateway needs a client's token, and none was sent",
                "run the client under `standin join`, or make the token the password in the proxy's URL",
            )
        })?;
        let changes = self.prover.register.changes();
        let proof = self.prover.prove(&token).await?;
        let proxy = tenants.get(&proof.member.tenant).ok_or_else(|| {
            refused("the client's tenant is being added or removed", "have the client try again")
        })?;
        Ok((Lease { prover: self.prover.clone(), proof, token, changes, offered }, proxy))
    }

    async fn hand_out(&self, mut wire: Wire, tenant: &str, proxy: &Proxy) -> io::Result<()> {
        let (generation, ca) = (proxy.tenant.generation(), self.ca.borrow().clone());
        let (policy, placeholders) = (&generation.policy, generation.vault.placeholders());
        let body = serde_json::to_string(&Handout::new(
            tenant,
            policy,
            placeholders,
            &ca,
            &self.named_roots,
        ))?;
        let reply = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncache-control: no-store\r\n\
             content-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        );
        wire.write_all(reply.as_bytes()).await?;
        wire.shutdown().await
    }
}

async fn revoke(lease: Lease, proxy: Arc<Proxy>, revoked: CancellationToken) {
    let stop = lease.lost().await;
    stop.record(&mut AuditEntry::new(&proxy.tenant.reporter, None));
    revoked.cancel();
}

fn too_large() -> Stop {
    let stop = Failure::HeadTooLarge.because("a connection's first request has too large a head");
    stop.mended_by("send at most 100 headers in it, and 64 KiB of them")
}
