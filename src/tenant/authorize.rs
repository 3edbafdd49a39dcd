//! The one way to get leave for a request or a tunnel, and to keep it.
//!
//! [`Tenant::authorize`] never waits. Where it needs more of the body or another's answer, it says
//! so, and is called again from the top, so each decision rests on one policy.

use std::{net::IpAddr, sync::Arc, time::Instant};

use bytes::Bytes;
use hyper::body::Body;
use smallvec::SmallVec;

use super::{
    Generation, Tenant,
    approval::Ask,
    budget::{self, Ticket, ledger::Claim},
};
use crate::{
    credential::{
        Vault,
        login::TokenCall,
        swap::{self, KeyFields, SwapPlan},
    },
    inspect::{BodyStart, Finding, Findings, Request, Unread},
    policy::{Action, Authority, BodySearch, Permit, Reason, Refusal, Rule, Verdict},
    stop::Stop,
    upstream::Upload,
};

/// A body that must be hashed to be signed is held in memory. Bedrock's largest is 25 MB.
const MAX_SIGNED_BODY: usize = 32 << 20;
/// While a request waits, its body is read up to this, because only reading shows that its client left.
const MAX_WAITING_BODY: usize = 4 << 20;
/// Up to this, a body is searched for a method before anything is sent. The rest is as it streams.
const MAX_SEARCHED_AHEAD: usize = 1 << 20;

/// What is known so far of one request or tunnel.
#[derive(Clone)]
pub struct Case {
    pub target: Authority,
    pub body: BodyStart,
    pub findings: Findings,
    /// Its share of the budget.
    pub ticket: Option<Arc<Ticket>>,
    is_approved: bool,
    is_searched: bool,
    /// Against its rates.
    is_counted: bool,
    /// It was let through before.
    is_under_way: bool,
}

/// Proof that every check has passed. Forwarding takes one.
pub struct Authorized<'g> {
    pub generation: &'g Arc<Generation>,
    pub permit: Permit<'g>,
    pub plan: SwapPlan<'g>,
    /// In place of a plan, for a call of a sign-in's token endpoint.
    pub token_call: Option<Box<TokenCall>>,
    /// Must be shown the rest of the body.
    pub search: Option<Box<BodySearch>>,
    _checked: (),
}

pub enum Halt {
    Stop(Stop),
    Wait(Need),
}

pub enum Need {
    /// The body's end, or more bytes than this.
    Body(usize),
    Approval(Option<Arc<str>>),
    Budget {
        claim: Claim,
        /// Whether a stream that would not report its usage may be made to.
        may_ask_for_usage: bool,
    },
    /// A count against these entries, in the store that replicas share.
    SharedRates(Vec<Rule>),
}

impl Tenant {
    /// A tunnel has no `request`.
    pub fn authorize<'g>(
        &self,
        generation: &'g Arc<Generation>,
        case: &mut Case,
        request: Option<&Request>,
    ) -> Result<Authorized<'g>, Halt> {
        if !case.is_under_way {
            self.check_in_service()?;
        }
        let action = request.map_or(Action::Tunnel, |sent| {
            Action::request(&sent.head, sent.tls, sent.is_websocket)
        });
        let permit = match generation.policy.decide(&case.target, action) {
            Verdict::Allow(permit) => permit,
            Verdict::Ask(question) if case.is_approved => question.approved(),
            Verdict::Ask(question) => {
                // Nobody is asked about what an inspector would refuse.
                if let Some(request) = request {
                    case.findings.judge(question.limits(), request, &case.body, &self.known_ids)?;
                    self.obey_cancellations(case);
                }
                return Err(Halt::Wait(Need::Approval(question.rule().cloned())));
            }
            Verdict::Deny(refusal) => return Err(refusal.into()),
        };
        let (mut plan, mut token_call, mut search) = (SwapPlan::default(), None, None);
        if let Some(request) = request {
            token_call = case.token_call(&permit, request, &generation.vault)?;
            if token_call.is_none() {
                let fields = case.key_fields(&permit, request)?;
                plan = SwapPlan::new(
                    &permit,
                    &request.head,
                    &fields,
                    generation.vault.placeholders(),
                )?;
            }
            let asking =
                case.findings.judge(permit.limits(), request, &case.body, &self.known_ids)?;
            self.obey_cancellations(case);
            if let Some(rule) = asking.filter(|_| !case.is_approved) {
                return Err(Halt::Wait(Need::Approval(Some(rule.name.clone()))));
            }
            if plan.needs_body() && case.body.whole(MAX_SIGNED_BODY)?.is_none() {
                let why = "a body over 32 MiB can be signed anew only if the client sends x-amz-content-sha256";
                return Err(Reason::RequestNotAllowed.because(why).into());
            }
            if permit.rests_on_method() {
                search = case.search_for_method(request)?;
            }
            if token_call.is_none() {
                case.claim_budget(generation, &permit, request)?;
            }
        }
        if !case.is_counted {
            self.count(generation, &permit)?;
        }
        Ok(Authorized { generation, permit, plan, token_call, search, _checked: () })
    }

    fn count(&self, generation: &Generation, permit: &Permit<'_>) -> Result<(), Halt> {
        let rated = || permit.limits().iter().filter(|rule| rule.rate.is_some());
        if self.shared_rates.get().is_some() && rated().next().is_some() {
            return Err(Halt::Wait(Need::SharedRates(rated().copied().cloned().collect())));
        }
        Ok(generation.rates.take(&generation.policy, permit.limits(), Instant::now)?)
    }

    /// Dropping the future, as when the client leaves, withdraws a question.
    pub async fn wait_for(
        &self,
        need: Need,
        case: &mut Case,
        request: Option<&Request>,
        upload: &mut Upload,
    ) -> Result<(), Stop> {
        match need {
            Need::Body(limit) => drop(upload.read_ahead(limit).await?),
            Need::Budget { claim, .. } => case.ticket = Some(self.admit(claim).await?),
            Need::SharedRates(rules) => {
                self.shared_rates.get().expect("only they are needed so").take(&rules).await?;
                case.is_counted = true;
            }
            Need::Approval(rule) => {
                let ask = Ask {
                    target: case.target.clone(),
                    method: request.map_or("CONNECT", |sent| sent.head.method.as_str()).to_owned(),
                    path: request.map(|sent| sent.head.uri.path().to_owned()),
                    tool: case.findings.named("tool"),
                    refs: case.findings.named("ref"),
                    operations: case.findings.named("operation"),
                    model: case.findings.named("model"),
                    rule: rule.map(|rule| rule.to_string()),
                    ids: case.findings.iter().flat_map(Finding::ids).cloned().collect(),
                };
                tokio::select! {
                    answer = self.approvals.ask(ask) => answer?,
                    Err(stop) = upload.read_ahead(MAX_WAITING_BODY) => return Err(stop),
                }
                case.is_approved = true;
            }
        }
        (case.body.bytes, case.body.is_whole) = (upload.ahead(), upload.is_whole());
        Ok(())
    }

    fn obey_cancellations(&self, case: &Case) {
        for id in case.findings.iter().flat_map(Finding::cancels) {
            self.approvals.cancel(&case.target, id);
        }
    }
}

impl Case {
    pub fn new(target: Authority, upload: &Upload) -> Self {
        let (is_whole, declared) = (upload.is_whole(), upload.size_hint().exact());
        Self {
            target,
            body: BodyStart { bytes: Bytes::new(), is_whole, declared },
            findings: Findings::default(),
            ticket: None,
            is_approved: false,
            is_counted: false,
            is_searched: false,
            is_under_way: false,
        }
    }

    fn token_call(
        &self,
        permit: &Permit<'_>,
        request: &Request,
        vault: &Vault,
    ) -> Result<Option<Box<TokenCall>>, Halt> {
        let endpoints = TokenCall::endpoints(permit, &request.head)?;
        if endpoints.is_empty() {
            return Ok(None);
        }
        let body = self.body.whole(TokenCall::MAX_BODY)?;
        Ok(Some(TokenCall::read(&endpoints, &request.head, body, |at| vault.sign_in(at))?.into()))
    }

    /// A body that is under way was judged by its start, and had no field swapped.
    fn key_fields(&self, permit: &Permit<'_>, request: &Request) -> Result<KeyFields, Halt> {
        let (headers, body) = (&request.head.headers, &self.body);
        if !KeyFields::are_named(permit) || body.declared == Some(0) || self.is_under_way {
            return Ok(KeyFields::default());
        }
        if body.bytes.is_empty() && !body.is_whole {
            return Err(Halt::Wait(Need::Body(0)));
        }
        Ok(match KeyFields::may_be_in(headers, &body.bytes) {
            true => KeyFields::read(permit, headers, body.whole(swap::MAX_BODY)?),
            false => KeyFields::default(),
        })
    }

    fn claim_budget(
        &mut self,
        generation: &Generation,
        permit: &Permit<'_>,
        request: &Request,
    ) -> Result<(), Halt> {
        let (spec, sent) = (generation.policy.spec(), (request, &self.body));
        match budget::claim(spec, permit, sent, &mut self.findings)? {
            Some(claim) if self.ticket.is_none() => {
                let may_ask_for_usage = permit.may_ask_for_usage();
                Err(Halt::Wait(Need::Budget { claim, may_ask_for_usage }))
            }
            _ => Ok(()),
        }
    }

    fn search_for_method(&mut self, request: &Request) -> Result<Option<Box<BodySearch>>, Halt> {
        let (head, body) = (&request.head, &self.body);
        if body.declared == Some(0) || (self.is_under_way && self.is_searched) {
            return Ok(None);
        }
        let Some(mut search) = BodySearch::new(&head.method, &head.headers)? else {
            return Ok(None);
        };
        if self.is_under_way {
            return Err(Halt::Wait(Need::Body(0)));
        }
        // JSON of no stated length may be a dialogue, whose next piece waits for a reply.
        if search.is_form() || body.declared.is_some() {
            body.whole(MAX_SEARCHED_AHEAD)?;
        }
        search.check(&body.bytes)?;
        self.is_searched = true;
        Ok((!body.is_whole).then(|| search.into()))
    }
}

/// A tunnel, WebSocket or upload that was let through, and is judged again after each reload.
pub struct UnderWay {
    case: Case,
    /// As it was before the swap.
    request: Option<Request>,
    /// The services whose secrets it was given.
    services: SmallVec<[Arc<str>; 1]>,
    /// Unknown until it is dialled, and where a corporate proxy does that.
    pub address: Option<IpAddr>,
    /// The policy that it last passed.
    judged_by: std::sync::Weak<Generation>,
}

impl UnderWay {
    pub fn new(authorized: &Authorized<'_>, case: &Case, request: Option<&Request>) -> Box<Self> {
        let body = BodyStart { declared: case.body.declared, ..BodyStart::default() };
        Box::new(Self {
            case: Case { body, is_counted: true, is_under_way: true, ..case.clone() },
            request: request.cloned(),
            services: authorized.plan.services(),
            address: None,
            judged_by: Arc::downgrade(authorized.generation),
        })
    }

    pub fn target(&self) -> &Authority {
        &self.case.target
    }

    /// Returns when a reload or the end of `--ttl` takes its leave away.
    pub async fn withdrawn(mut self: Box<Self>, tenant: Arc<Tenant>) -> Stop {
        let mut generations = tenant.generation.subscribe();
        loop {
            // The first time too, since a reload may have come during the dial.
            if let Err(stop) = self.judge(&tenant, &generations.borrow_and_update()) {
                return stop;
            }
            tokio::select! {
                biased;
                _ = generations.changed() => {}
                () = tenant.expired() => return super::expired(),
            }
        }
    }

    fn judge(&mut self, tenant: &Tenant, generation: &Arc<Generation>) -> Result<(), Stop> {
        if self.judged_by.as_ptr() == Arc::as_ptr(generation) {
            return Ok(());
        }
        self.judged_by = Arc::downgrade(generation);
        let authorized = tenant.authorize(generation, &mut self.case, self.request.as_ref());
        let target = &self.case.target;
        let Authorized { permit, plan, .. } = authorized.map_err(|halt| match halt {
            Halt::Stop(stop) => stop,
            Halt::Wait(Need::Approval(_)) => {
                Reason::NotApproved.because(format!("{target} now needs approval")).into()
            }
            Halt::Wait(_) => Reason::AmbiguousRequest
                .because(format!(
                    "a new rule on {target} must read a body from its start: send it again"
                ))
                .into(),
        })?;
        if let Some(lost) = self.services.iter().find(|sent| !plan.services().contains(sent)) {
            let why = format!("service `{lost}` no longer names {target}");
            return Err(Reason::SecretUnavailable.because(why).into());
        }
        Ok(self.address.map_or(Ok(()), |address| permit.vet(address).map(drop))?)
    }
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Stop(refusal.into())
    }
}

impl From<Unread> for Halt {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Refused(refusal) => refusal.into(),
            Unread::NeedsBody(limit) => Self::Wait(Need::Body(limit)),
        }
    }
}
