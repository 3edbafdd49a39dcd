//! The path of one request, from the client's head to the upstream's reply.

mod head;
mod mint;
mod reply;

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::ACCEPT_ENCODING, request::Parts};
use hyper::body::Incoming;

use self::{head::Offer, reply::Content};
pub use self::{head::Via, reply::Reply};
use super::{
    Generation, Proxy,
    approval::Ask,
    dialect::Dialect,
    mcp,
    relay::{Basis, Relay},
    stop::{Failure, Stop},
    upstream::{Answered, Upload},
};
use crate::{
    credential::{mask, swap::Plan},
    policy::{Action, Authority, Permit, Reason, Rule, Verdict},
    report::Entry,
};

/// A body that must be hashed to be signed is held in memory. Bedrock's largest is 25 MB.
const MAX_SIGNED_BODY: usize = 32 << 20;
/// While a request waits, its body is read up to this, because only reading shows that its client left.
const MAX_WAITING_BODY: usize = 4 << 20;

struct Exchange<'a> {
    proxy: &'a Arc<Proxy>,
    entry: &'a mut Entry,
    head: Parts,
    upload: Upload,
    target: Authority,
    tls: bool,
    offer: Offer,
    /// Read only where a rule has `mcp`.
    messages: Option<Box<mcp::Messages>>,
    is_approved: bool,
}

enum Outcome {
    Replied(Response<Content>),
    Switched(Response<()>, Box<(super::upstream::Switched, Basis)>),
}

/// Gives the reply, and the relay that follows it if it is a WebSocket's 101.
pub async fn exchange(
    proxy: &Arc<Proxy>,
    via: &Via,
    request: Request<Incoming>,
) -> (Response<Reply>, Option<Box<Relay>>) {
    let mut entry = Entry::new(proxy.reporter(), Some((request.method(), request.uri())));
    let mut exchange = match Exchange::read(proxy, via, request, &mut entry) {
        Ok(exchange) => exchange,
        Err(stop) => return (Reply::stopped(&stop, entry), None),
    };
    match exchange.run().await.or_else(|stop| exchange.tell_model(stop)) {
        Ok(Outcome::Replied(reply)) => (reply.map(|content| Reply::new(content, entry)), None),
        Ok(Outcome::Switched(reply, switched)) => {
            let (upstream, basis) = *switched;
            (reply.map(|()| Reply::empty()), Some(Box::new(Relay { upstream, entry, basis })))
        }
        Err(stop) => {
            let dialect = Dialect::of(&exchange.head.headers);
            (Reply::stopped_in(dialect, &stop, entry), None)
        }
    }
}

impl<'a> Exchange<'a> {
    fn read(
        proxy: &'a Arc<Proxy>,
        via: &Via,
        request: Request<Incoming>,
        entry: &'a mut Entry,
    ) -> Result<Self, Stop> {
        let (mut head, body) = request.into_parts();
        entry.target = via.target().cloned();
        let (target, tls) = head::settle_target(&mut head, via)?;
        entry.target.get_or_insert_with(|| target.clone());
        let offer = head::end_hop(&mut head)?;
        let upload = Upload::new(body, entry.up.clone());
        Ok(Self {
            proxy,
            entry,
            head,
            upload,
            target,
            tls,
            offer,
            messages: None,
            is_approved: false,
        })
    }

    /// Every request takes these steps, in this order. One that had to wait, for a person or for its
    /// own body, is judged again, since the policy may have changed meanwhile.
    async fn run(&mut self) -> Result<Outcome, Stop> {
        loop {
            self.proxy.check_in_service()?;
            let generation = self.proxy.generation();
            let permit = match generation
                .policy
                .decide(&self.target, Action::request(&self.head, self.tls, self.offer.websocket))
            {
                Verdict::Allow(permit) => permit,
                Verdict::Ask(question) if self.is_approved => question.approved(),
                Verdict::Ask(question) => {
                    self.judge_tools(question.limits()).await?;
                    Box::pin(self.wait_for_person(question.rule())).await?;
                    continue;
                }
                Verdict::Deny(refusal) => return Err(refusal.into()),
            };
            self.entry.rule = permit.rule().cloned();
            let plan = Plan::new(&permit, &self.head, generation.vault.placeholders())?;
            if let Some(rule) =
                self.judge_tools(permit.limits()).await?.filter(|_| !self.is_approved)
            {
                Box::pin(self.wait_for_person(Some(rule))).await?;
                continue;
            }
            let body = self.body_to_sign(&plan).await?;
            self.proxy.check_in_service()?;
            if !Arc::ptr_eq(&generation, &self.proxy.generation()) {
                continue;
            }
            self.proxy.rates.take(permit.limits(), Instant::now)?;
            if head::is_last_hop(&mut self.head) {
                self.entry.allowed(StatusCode::OK);
                return Ok(Outcome::Replied(Response::default()));
            }
            let unswapped = self.offer.websocket.then(|| Box::new(self.head.clone()));
            self.swap(&plan, &body, &permit, &generation).await?;
            let answered = self.forward(&permit, &generation).await?;
            return self.pass_back(answered, &permit, &generation, unswapped).await;
        }
    }

    /// Gives the entry that wants a person asked about the request's MCP calls, if one does.
    async fn judge_tools<'p>(&mut self, limits: &[&'p Rule]) -> Result<Option<&'p Arc<str>>, Stop> {
        if limits.iter().all(|rule| rule.tools.is_none()) {
            return Ok(None);
        }
        if self.offer.websocket {
            return Err(mcp::uncertain("a WebSocket's messages are not read").into());
        }
        let body = Box::pin(self.upload.whole(mcp::MAX_BODY)).await?;
        let body = body.ok_or_else(|| mcp::uncertain("its body is over 4 MiB"))?;
        let messages = self.messages.insert(mcp::Messages::read(&self.head.headers, &body)?.into());
        self.entry.tool = Some(messages.named()).filter(|tools| !tools.is_empty());
        if messages.lists {
            self.head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        Ok(messages.judge(limits)?)
    }

    fn tell_model(&mut self, stop: Stop) -> Result<Outcome, Stop> {
        let reply = self.messages.as_ref().and_then(|messages| messages.answer(&stop, self.entry));
        reply.map(|reply| Outcome::Replied(reply.map(Content::Own))).ok_or(stop)
    }

    async fn wait_for_person(&mut self, rule: Option<&Arc<str>>) -> Result<(), Stop> {
        let ask = Ask {
            target: self.target.clone(),
            method: self.head.method.to_string(),
            path: Some(self.head.uri.path().to_owned()),
            tool: self.entry.tool.clone(),
            rule: rule.map(|rule| rule.to_string()),
        };
        tokio::select! {
            answer = self.proxy.approvals.ask(ask) => answer?,
            Err(stop) = self.upload.read_ahead(MAX_WAITING_BODY) => return Err(stop),
        }
        self.is_approved = true;
        Ok(())
    }

    async fn body_to_sign(&mut self, plan: &Plan<'_>) -> Result<Bytes, Stop> {
        if !plan.needs_body() {
            return Ok(Bytes::new());
        }
        let why =
            "a body over 32 MiB can be signed anew only if the client sends x-amz-content-sha256";
        let body = Box::pin(self.upload.whole(MAX_SIGNED_BODY)).await?;
        Ok(body.ok_or_else(|| Reason::RequestNotAllowed.because(why))?)
    }

    async fn swap(
        &mut self,
        plan: &Plan<'_>,
        body: &[u8],
        permit: &Permit<'_>,
        generation: &Arc<Generation>,
    ) -> Result<(), Stop> {
        if generation.vault.masks(permit) {
            mask::ask_for_scannable(&mut self.head.headers);
        }
        let minting = |position| mint::minting(self.proxy, generation, position);
        plan.apply(&mut self.head, body, &generation.vault, &minting).await?;
        self.entry.services = plan.services();
        Ok(())
    }

    async fn forward(
        &mut self,
        permit: &Permit<'_>,
        generation: &Generation,
    ) -> Result<Answered, Stop> {
        self.offer.renew(&mut self.head.headers);
        let (dialer, upload) = (&self.proxy.setup.dialer, std::mem::take(&mut self.upload));
        let send =
            || generation.pool.send(dialer, permit, &self.head, upload, self.offer.websocket);
        match &self.proxy.clearance {
            None => send().await,
            Some(manner) => {
                Box::pin(manner.forward(&self.head.method, permit, &self.entry.up, send())).await
            }
        }
    }

    async fn pass_back(
        &mut self,
        Answered { mut reply, switched, address }: Answered,
        permit: &Permit<'_>,
        generation: &Generation,
        unswapped: Option<Box<Parts>>,
    ) -> Result<Outcome, Stop> {
        head::end_upstream_hop(&mut reply, switched.is_some())?;
        let mut reply = match generation.vault.mask(permit) {
            Some(mask) => {
                let unscannable = |why| {
                    Failure::UnscannableReply.because(format!(
                        "the reply from {} cannot be scanned for secrets: {why}",
                        self.target
                    ))
                };
                mask.reply(reply).await.map_err(unscannable)?.map(Content::Masked)
            }
            None => reply.map(Content::Plain),
        };
        if self.messages.as_ref().is_some_and(|messages| messages.lists) {
            let content = std::mem::take(reply.body_mut());
            *reply.body_mut() = Content::Filtered(
                mcp::listing::Filter::new(permit.limits()).reply(reply.headers_mut(), content),
            );
        }
        self.entry.allowed(reply.status());
        let Some(upstream) = switched.map(|switched| *switched) else {
            return Ok(Outcome::Replied(reply));
        };
        let basis = Basis {
            target: self.target.clone(),
            address,
            services: self.entry.services.clone(),
            upgrade: unswapped.map(|head| (*head, self.tls)),
            was_approved: self.is_approved,
        };
        Ok(Outcome::Switched(reply.map(drop), Box::new((upstream, basis))))
    }
}
