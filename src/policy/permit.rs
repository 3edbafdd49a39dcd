//! Proof values. Their fields are private to `policy`, so holding one shows that the verdict ran.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Authority, Credential, Inject, Kind, Policy, Rule};

/// Leave to send one request, or to open one tunnel.
#[derive(Debug)]
pub struct Permit<'p> {
    pub(super) policy: &'p Policy,
    pub(super) target: Authority,
    pub(super) tls: bool,
    pub(super) rule: Option<&'p Rule>,
    pub(super) limits: SmallVec<[&'p Rule; 2]>,
    pub(super) destinations: SmallVec<[Destination<'p>; 2]>,
    pub(super) rests_on_method: bool,
}

impl<'p> Permit<'p> {
    pub fn target(&self) -> &Authority {
        &self.target
    }

    /// Whether the upstream is to be reached over verified TLS.
    pub fn tls(&self) -> bool {
        self.tls
    }

    /// The name of the entry that decided. An unlisted host that a person approved has none.
    pub fn rule(&self) -> Option<&'p Arc<str>> {
        self.rule.map(|rule| &rule.name)
    }

    /// The credential at this position in the policy.
    pub fn credential(&self, position: usize) -> &'p Credential {
        &self.policy.spec.credentials[position]
    }

    /// The matching entries that have a `rate` or `mcp`. All of them apply.
    pub fn limits(&self) -> &[&'p Rule] {
        &self.limits
    }

    /// Whether another method could have had another verdict, so that the body must not name one.
    pub fn rests_on_method(&self) -> bool {
        self.rests_on_method
    }

    /// The `inject` entries that name this host and port: all that fit the request, and one of each
    /// kind that does not.
    pub fn destinations(&self) -> &[Destination<'p>] {
        &self.destinations
    }
}

impl Policy {
    /// Leave for standin itself to call the endpoint that mints a credential's tokens. Naming the
    /// endpoint in the policy gives it; the sandbox gains nothing.
    pub fn permit_minting(&self, position: usize) -> Option<Permit<'_>> {
        let url = match &self.spec.credentials.get(position)?.kind {
            Kind::OAuth(oauth) => &oauth.token_url,
            Kind::GithubApp(app) => &app.token_url,
            Kind::Login(login) => &login.token_url,
            Kind::Fixed | Kind::Aws(_) => return None,
        };
        let target = Authority::parse(url.authority(), Some(443)).ok()?;
        let (rule, limits, destinations, rests_on_method) = Default::default();
        Some(Permit {
            policy: self,
            target,
            tls: true,
            rule,
            limits,
            destinations,
            rests_on_method,
        })
    }
}

/// A permit that a person has yet to approve.
#[derive(Debug)]
pub struct Question<'p>(pub(super) Permit<'p>);

impl<'p> Question<'p> {
    pub fn rule(&self) -> Option<&'p Arc<str>> {
        self.0.rule()
    }

    pub fn limits(&self) -> &[&'p Rule] {
        self.0.limits()
    }

    pub fn approved(self) -> Permit<'p> {
        self.0
    }
}

/// An `inject` entry that names the host and port of a permitted request.
#[derive(Debug, Clone, Copy)]
pub struct Destination<'p> {
    /// The credential's position in the policy.
    pub position: usize,
    pub credential: &'p Credential,
    pub inject: &'p Inject,
    /// The request's method, path and scheme fit the entry too.
    pub(super) fits: bool,
}

impl<'p> Destination<'p> {
    pub fn fits(&self) -> bool {
        self.fits
    }

    pub fn grant(&self) -> Option<Grant<'p>> {
        (self.fits && self.inject.unavailable.is_none()).then_some(Grant(*self))
    }
}

/// Leave to put one secret on one request. Reading a secret takes one.
#[derive(Debug, Clone, Copy)]
pub struct Grant<'p>(Destination<'p>);

impl<'p> std::ops::Deref for Grant<'p> {
    type Target = Destination<'p>;

    fn deref(&self) -> &Destination<'p> {
        &self.0
    }
}
