//! The path of one request, from the client's head to the upstream's reply.

mod budget;
mod count;
mod head;
mod login;
mod mint;
mod reply;

use std::{sync::Arc, task::Poll};

use http::{HeaderValue, Response, StatusCode, header::ACCEPT_ENCODING};
use hyper::body::Incoming;

use self::{head::HopFeatures, reply::Content};
pub use self::{head::Via, reply::Reply};
use super::{Proxy, relay::Relay, respond::Dialect};
use crate::{
    credential::{
        login::TokenCall,
        mask::{Masker, lfs::LfsTokens},
    },
    http::pipeline::{self, Pipeline},
    inspect::Request,
    report::AuditEntry,
    stop::{Failure, Stop},
    tenant::authorize::{Authorized, Case, Halt, Need, UnderWay},
    upstream::{Answered, Download, Switched, Upload},
    usage::Meter,
};

struct Exchange<'a> {
    proxy: &'a Arc<Proxy>,
    entry: &'a mut AuditEntry,
    request: Request,
    upload: Upload,
    features: HopFeatures,
    case: Case,
    /// The request was changed so that its stream reports its usage.
    has_asked_for_usage: bool,
}

enum Outcome {
    Replied(Response<Content>),
    Switched(Response<()>, Box<Switched>, Box<UnderWay>, Option<Box<Meter>>),
}

/// Gives the reply, and the relay that follows it if it is a WebSocket's 101.
pub async fn exchange(
    proxy: &Arc<Proxy>,
    via: &Via,
    request: http::Request<Incoming>,
) -> (Response<Reply>, Option<Box<Relay>>) {
    let mut entry = AuditEntry::new(proxy.reporter(), Some((request.method(), request.uri())));
    let mut exchange = match Exchange::read(proxy, via, request, &mut entry) {
        Ok(exchange) => exchange,
        Err(stop) => return (Reply::stopped(&stop, entry), None),
    };
    match exchange.run().await {
        Ok(Outcome::Replied(reply)) => (reply.map(|content| Reply::new(content, entry)), None),
        Ok(Outcome::Switched(reply, upstream, under_way, meter)) => {
            let meter = meter.map(|meter| Box::new(meter.into_socket()));
            let relay = Relay { upstream: *upstream, meter, entry, under_way };
            (reply.map(|()| Reply::empty()), Some(Box::new(relay)))
        }
        Err(stop) => {
            let dialect =
                Dialect::of(&stop, &exchange.request.head.headers, &exchange.case.findings);
            if matches!(dialect, Dialect::Protocol(_)) {
                Box::pin(exchange.upload.discard()).await;
            }
            (Reply::stopped_in(dialect, &stop, entry), None)
        }
    }
}

impl<'a> Exchange<'a> {
    fn read(
        proxy: &'a Arc<Proxy>,
        via: &Via,
        request: http::Request<Incoming>,
        entry: &'a mut AuditEntry,
    ) -> Result<Self, Stop> {
        let (mut head, body) = request.into_parts();
        let mut upload = Upload::new(body, entry.up.clone());
        upload.linger(head.version);
        entry.target = via.target().cloned();
        let (target, tls) = head::settle_target(&mut head, via)?;
        entry.target.get_or_insert_with(|| target.clone());
        let features = head::end_hop(&mut head)?;
        let request = Request { head, tls, is_websocket: features.websocket };
        let case = Case::new(target, &upload);
        Ok(Self { proxy, entry, request, upload, features, case, has_asked_for_usage: false })
    }

    async fn run(&mut self) -> Result<Outcome, Stop> {
        loop {
            let (generation, request) = (self.proxy.tenant.generation(), Some(&self.request));
            let judged = self.proxy.tenant.authorize(&generation, &mut self.case, request);
            self.entry.tool = self.case.findings.named("tool");
            self.entry.refs = self.case.findings.named("ref");
            self.entry.operations = self.case.findings.named("operation");
            self.entry.model = self.case.findings.call().and_then(|it| it.models.first().cloned());
            match judged {
                Ok(authorized) => return self.forward(authorized).await,
                Err(Halt::Stop(stop)) => return Err(stop),
                Err(Halt::Wait(need)) => {
                    if matches!(need, Need::Budget { may_ask_for_usage: true, .. }) {
                        self.ask_for_usage();
                    }
                    let (case, upload) = (&mut self.case, &mut self.upload);
                    let request = Some(&self.request);
                    Box::pin(self.proxy.tenant.wait_for(need, case, request, upload)).await?;
                }
            }
        }
    }

    /// Every allowed request takes these steps, in this order.
    async fn forward(&mut self, mut authorized: Authorized<'_>) -> Result<Outcome, Stop> {
        self.entry.rule = authorized.permit.rule().cloned();
        if head::is_last_hop(&mut self.request.head) {
            self.entry.allowed(StatusCode::OK);
            return Ok(Outcome::Replied(Response::default()));
        }
        if let Some(call) = authorized.token_call.take() {
            return Box::pin(self.call_token_endpoint(&authorized, *call)).await;
        }
        self.guard_upload(&mut authorized)?;
        let websocket = (self.request.is_websocket)
            .then(|| UnderWay::new(&authorized, &self.case, Some(&self.request)));
        let stages = self.hide_usage(self.case.findings.reply_stages(authorized.permit.limits()));
        if !stages.is_empty() {
            self.request.head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let mut meter = count::meter(&authorized, &self.request, self.entry);
        self.charge_by(meter.as_deref_mut());
        self.swap(&authorized).await?;
        count::sending(meter.as_deref_mut(), &authorized, self.entry);
        let Answered { reply, switched, address } = (self.send(&authorized).await)
            .inspect_err(|stop| count::unanswered(meter.as_deref_mut(), stop))?;
        let stages = stages.after(meter.take_if(|_| switched.is_none()));
        let reply = self.pass_back(reply, switched.is_some(), &authorized, stages).await?;
        self.entry.allowed(reply.status());
        Ok(match switched.zip(websocket) {
            Some((upstream, mut under_way)) => {
                under_way.address = address;
                Outcome::Switched(reply.map(drop), upstream, under_way, meter)
            }
            None => Outcome::Replied(reply),
        })
    }

    async fn call_token_endpoint(
        &mut self,
        authorized: &Authorized<'_>,
        call: TokenCall,
    ) -> Result<Outcome, Stop> {
        let service = authorized.permit.credential(call.position).service.clone();
        let (head, body) = (self.request.head.clone(), self.case.body.bytes.clone());
        let reply = login::call(self.proxy, authorized.generation, call, head, body).await?;
        self.entry.services.push(service);
        self.entry.allowed(reply.status());
        Ok(Outcome::Replied(reply.map(Content::Own)))
    }

    /// What the client has yet to send passes only while the policy goes on allowing it.
    fn guard_upload(&mut self, authorized: &mut Authorized<'_>) -> Result<(), Stop> {
        if authorized.search.is_none() {
            self.upload.take_arrived()?;
        }
        if self.upload.is_whole() {
            return Ok(());
        }
        let under_way = UnderWay::new(authorized, &self.case, Some(&self.request));
        let mut withdrawn = Box::pin(under_way.withdrawn(self.proxy.tenant.clone()));
        let mut search = authorized.search.take();
        self.upload.guard(Box::new(move |cx, piece| match withdrawn.as_mut().poll(cx) {
            Poll::Ready(stop) => Err(stop),
            Poll::Pending => Ok(search.as_mut().map_or(Ok(()), |search| search.check(piece))?),
        }));
        Ok(())
    }

    async fn swap(&mut self, authorized: &Authorized<'_>) -> Result<(), Stop> {
        let (Authorized { generation, permit, plan, .. }, head) =
            (authorized, &mut self.request.head);
        if generation.vault.masks(permit) {
            pipeline::ask_for_scannable(&mut head.headers);
        }
        let minting = |position| mint::minting(self.proxy, generation, position);
        let body = std::mem::take(&mut self.case.body.bytes);
        if let Some(swapped) = plan.apply(head, &body, &generation.vault, &minting).await? {
            self.upload = Upload::fixed(swapped);
        }
        self.entry.services = plan.services();
        Ok(())
    }

    async fn send(&mut self, authorized: &Authorized<'_>) -> Result<Answered, Stop> {
        self.features.renew(&mut self.request.head.headers);
        let (Authorized { generation, permit, .. }, head) = (authorized, &self.request.head);
        let (dialer, upload) = (&self.proxy.dialer, std::mem::take(&mut self.upload));
        let send = || generation.pool.send(dialer, permit, head, upload, self.features.websocket);
        match &self.proxy.persona {
            None => send().await,
            Some(persona) => {
                Box::pin(persona.forward(&head.method, permit, &self.entry.up, send())).await
            }
        }
    }

    async fn pass_back(
        &mut self,
        mut reply: Response<Download>,
        is_switching: bool,
        Authorized { generation, permit, .. }: &Authorized<'_>,
        stages: Pipeline,
    ) -> Result<Response<Content>, Stop> {
        if reply.status() == StatusCode::UNAUTHORIZED {
            generation.vault.note_unauthorized(permit, &self.request.head);
        }
        head::end_upstream_hop(&mut reply, is_switching)?;
        let stages = stages
            .then(LfsTokens::in_reply(&reply, permit, generation.vault.placeholders()))
            .then(generation.vault.mask(permit).map(Masker::new));
        let reply = stages.run(reply).await.map_err(|why| {
            let target = &self.case.target;
            Failure::UnscannableReply
                .because(format!("the reply from {target} cannot be scanned for secrets: {why}"))
        })?;
        Ok(reply.map(Content::Passed))
    }
}
