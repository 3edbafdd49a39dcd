//! What a token proves, and for how long a connection goes on proving it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    account::AccountToken,
    api::PAUSE,
    register::{Digest, Holder, Key, Member, Register},
    reviews::{Doubt, Reviews},
};
use crate::{
    http::carriage::{MAX_TOKEN, Token},
    stop::{Failure, Stop},
};

/// Where a token file changes at both ends, the client's new token may come just after ours.
const RENEWAL_WAIT: Duration = Duration::from_millis(1500);
/// Bounds the work that one connection can cause by sending tokens.
const LEAST_BETWEEN_CHECKS: Duration = Duration::from_millis(100);

pub struct Prover {
    pub register: Register,
    pub reviews: Option<Arc<Reviews>>,
}

pub struct Proof {
    pub member: Member,
    pod_uid: Option<String>,
    /// When it must be proved again, even if no tenant changes.
    until: Option<Instant>,
}

pub fn refused(why: impl std::fmt::Display, fix: &'static str) -> Stop {
    Failure::ClientTokenRequired.because(why).mended_by(fix)
}

fn member(holder: Holder, what: &str) -> Result<Member, Stop> {
    match holder {
        Holder::Tenant(member) => Ok(member),
        Holder::Disputed => Err(refused(
            format!("more than one tenant claims {what}"),
            "leave it in the `clients` of one tenant: the gateway's log names them",
        )),
        Holder::Nobody => Err(refused(
            format!("no tenant has {what} among its clients"),
            "check the client's token, or add it to a tenant's `clients`",
        )),
    }
}

impl Prover {
    pub async fn prove(&self, token: &[u8]) -> Result<Proof, Stop> {
        if token.len() > MAX_TOKEN {
            return Err(refused("the token is over 8 KiB", "check the client's token file"));
        }
        let holder = self.register.holder(&Key::Token(Digest::of(token)));
        if matches!(holder, Holder::Nobody)
            && let Some(token) = AccountToken::read(token)
        {
            return self.prove_account(token).await;
        }
        Ok(Proof { member: member(holder, "this token")?, pod_uid: None, until: None })
    }

    async fn prove_account(&self, token: AccountToken<'_>) -> Result<Proof, Stop> {
        let account = &token.account;
        let what = format!("the service account {account}");
        let Member { tenant, name } =
            member(self.register.holder(&Key::Account(account.clone())), &what)?;
        let reviews = self.reviews.as_ref().ok_or_else(|| {
            refused(
                format!("this gateway has no API server to ask about {what}"),
                "run the gateway in the cluster with a token of its own, or give it --kube-api",
            )
        })?;
        if !token.audiences.contains(&reviews.audience) {
            return Err(refused(
                format!("the token of {account} is not for the audience `{}`", reviews.audience),
                "give the pod a projected token with that audience",
            ));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let Some(left) = Duration::from_secs(token.expires).checked_sub(now) else {
            return Err(refused(
                format!("the token of {account} has expired"),
                "use `standin join`, which follows the token as it is renewed, and mount it with no subPath",
            ));
        };
        let expires = Instant::now().checked_add(left);
        let again = reviews.check(&token).await.map_err(|doubt| match doubt {
            Doubt::Refused(why) => refused(
                format!("the token of {account} is not good, since {why}"),
                "check that the pod and its service account still exist, in this cluster",
            ),
            Doubt::Unanswered => Failure::ClientUnverified.because(format!(
                "the API server cannot be asked about the token of {account} just now"
            )),
        })?;
        let name = token.pod.as_ref().map_or(name, |pod| format!("{account}/{}", pod.name).into());
        let until = Some(expires.map_or(again, |expires| expires.min(again)));
        Ok(Proof { member: Member { tenant, name }, pod_uid: token.pod.map(|pod| pod.uid), until })
    }
}

/// A connection's hold on its tenant.
pub struct Lease {
    pub prover: Arc<Prover>,
    pub proof: Proof,
    pub token: Token,
    /// From before the proof, so that no change is missed.
    pub changes: watch::Receiver<()>,
    /// The latest that `join` has sent. It is closed for any other client.
    pub offered: watch::Receiver<Token>,
}

impl Lease {
    /// Returns when neither its token nor a newer one proves the same client any more.
    pub async fn lost(mut self) -> Stop {
        loop {
            let retry = self.offer().map(|_| Instant::now() + PAUSE);
            self.news([self.proof.until, retry].into_iter().flatten().min()).await;
            if let Err(stop) = Box::pin(self.renew()).await {
                let is_joined = self.offered.has_changed().is_ok();
                if is_joined {
                    sleep(RENEWAL_WAIT).await;
                }
                if !is_joined || Box::pin(self.renew()).await.is_err() {
                    return stop;
                }
            }
            sleep(LEAST_BETWEEN_CHECKS).await;
        }
    }

    async fn news(&mut self, deadline: Option<Instant>) {
        let deadline = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = deadline => {}
            Ok(()) = self.changes.changed() => {}
            Ok(()) = self.offered.changed() => {}
        }
    }

    fn offer(&self) -> Option<Token> {
        Some(self.offered.borrow().clone()).filter(|it| !it.is_empty() && *it != self.token)
    }

    async fn renew(&mut self) -> Result<(), Stop> {
        if let Some(offered) = self.offer()
            && let Ok(proof) = self.prove_again(&offered).await
        {
            (self.proof, self.token) = (proof, offered);
            return Ok(());
        }
        self.proof = self.prove_again(&self.token).await?;
        Ok(())
    }

    async fn prove_again(&self, token: &[u8]) -> Result<Proof, Stop> {
        let proof = self.prover.prove(token).await?;
        match proof.member.tenant == self.proof.member.tenant && proof.pod_uid == self.proof.pod_uid
        {
            true => Ok(proof),
            false => {
                Err(refused("the client has moved to another tenant", "have it connect again"))
            }
        }
    }
}
