//! The record of one request or tunnel. It is written when dropped, so every way of ending,
//! cancellation included, leaves exactly one line.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use http::{Method, StatusCode, Uri};
use smallvec::SmallVec;

use super::{Decision, Line, Notice, Reporter, Spent, tab::Tab};
use crate::{
    policy::{Authority, Fix, Refusal},
    terminal::Printable,
    usage::Usd,
};

/// The sandbox writes the method, the path and tool names, so it must not decide a line's length.
pub const MAX_TEXT: usize = 1024;

pub struct AuditEntry {
    reporter: Arc<Reporter>,
    time: SystemTime,
    began: Instant,
    decision: Decision,
    reason: Option<&'static str>,
    fix: Option<String>,
    method: Option<Method>,
    path: Option<Box<str>>,
    tab: Option<Arc<Tab>>,
    pub target: Option<Authority>,
    pub rule: Option<Arc<str>>,
    pub status: Option<StatusCode>,
    pub services: SmallVec<[Arc<str>; 1]>,
    pub tool: Option<String>,
    pub refs: Option<String>,
    pub operations: Option<String>,
    /// The model that was asked for. One that the reply names takes its place.
    pub model: Option<String>,
    pub up: Traffic,
    pub bytes_down: u64,
}

/// A count of bytes that another task can add to.
#[derive(Clone, Default)]
pub struct Traffic(Arc<AtomicU64>);

impl Traffic {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }

    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl AuditEntry {
    /// Until told otherwise, it says that the request was abandoned.
    pub fn new(reporter: &Arc<Reporter>, request: Option<(&Method, &Uri)>) -> Box<Self> {
        let path =
            request.filter(|(method, _)| *method != Method::CONNECT).map(|(_, uri)| uri.path());
        Box::new(Self {
            reporter: reporter.clone(),
            time: SystemTime::now(),
            began: Instant::now(),
            decision: Decision::Error,
            reason: Some("abandoned"),
            fix: None,
            method: request.map(|(method, _)| method.clone()),
            path: path.map(|path| shortened(path).into()),
            tab: None,
            target: None,
            rule: None,
            status: None,
            services: SmallVec::new(),
            tool: None,
            refs: None,
            operations: None,
            model: None,
            up: Traffic::default(),
            bytes_down: 0,
        })
    }

    pub fn tunnel(reporter: &Arc<Reporter>, target: &Authority) -> Box<Self> {
        let mut entry = Self::new(reporter, Some((&Method::CONNECT, &Uri::default())));
        entry.target = Some(target.clone());
        entry
    }

    pub fn allowed(&mut self, status: StatusCode) {
        (self.decision, self.reason, self.status) = (Decision::Allow, None, Some(status));
    }

    /// Records a refusal, and tells the person.
    pub fn refused(&mut self, refusal: &Refusal) {
        self.rule.clone_from(&refusal.rule);
        let command = self.command_for(refusal);
        if let Some((command, target)) = command.as_ref().zip(self.target.as_ref()) {
            self.reporter.alerts.raise(|| format!("refused {target}. To allow it: {command}"));
        }
        let fix = refusal.fix.as_deref().map(|fix| match (fix, &self.reporter.tenant) {
            (Fix::AllowHost(..), Some(tenant)) => {
                format!("{fix} for every tenant, or add the host under allow in {tenant}.yaml")
            }
            _ => fix.to_string(),
        });
        if refusal.reason.is_routine() {
            let reason = Some(refusal.reason.code());
            return (self.decision, self.reason, self.fix) = (Decision::Deny, reason, fix);
        }
        self.stopped(Decision::Deny, refusal.reason.code(), &refusal.message, fix, command);
    }

    /// Records a failure, and tells the person.
    pub fn failed(&mut self, reason: &'static str, message: &str, fix: Option<String>) {
        self.stopped(Decision::Error, reason, message, fix, None);
    }

    /// The `standin allow` that would lift the refusal.
    pub fn command_for(&self, refusal: &Refusal) -> Option<String> {
        self.reporter.alerts.command(refusal).filter(|_| self.reporter.tenant.is_none())
    }

    fn stopped(
        &mut self,
        decision: Decision,
        reason: &'static str,
        message: &str,
        fix: Option<String>,
        command: Option<String>,
    ) {
        let (message, target) = (shortened(message).to_owned(), self.target.clone());
        let fix = fix.map(|fix| shortened(&fix).to_owned());
        (self.decision, self.reason, self.fix) = (decision, Some(reason), fix.clone());
        let notice = Notice { decision, reason, target, message, fix, command };
        self.reporter.notices.tell(notice, self.reporter.tenant.as_deref());
    }

    /// What is added to the tab before this entry is dropped goes on its line.
    pub fn open_tab(&mut self, service: Arc<str>) -> Arc<Tab> {
        self.tab.insert(Arc::new(Tab::new(self.reporter.clone(), service))).clone()
    }

    pub fn upstream_failed(&self, kind: &str) {
        self.reporter.metrics.upstream_errors.with_label_values(&[kind]).inc();
    }
}

pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        let duration = self.began.elapsed();
        let (model, spent) = self.tab.take().map(|tab| tab.close()).unwrap_or_default();
        if spent.is_some() {
            Spent::add(&mut self.reporter.spent.lock(), spent);
        }
        let line = Line {
            time: humantime::format_rfc3339_millis(self.time).to_string().into(),
            tenant: self.reporter.tenant.as_deref().map(Cow::from),
            client: self.reporter.client.as_deref().map(Cow::from),
            decision: self.decision,
            reason: self.reason.map(Cow::from),
            rule: self.rule.as_deref().map(Cow::from),
            fix: self.fix.as_deref().map(Cow::from),
            method: self.method.as_ref().map(|method| shortened(method.as_str()).into()),
            host: self.target.as_ref().map(|target| target.host.as_str().into()),
            port: self.target.as_ref().map(|target| target.port),
            path: self.path.as_deref().map(Cow::from),
            status: self.status.map(u16::from),
            services: Cow::Borrowed(&self.services),
            bytes_up: self.up.total(),
            bytes_down: self.bytes_down,
            ms: duration.as_millis().try_into().unwrap_or(u64::MAX),
            tool: self.tool.as_deref().map(|tool| shortened(tool).into()),
            refs: self.refs.as_deref().map(|refs| shortened(refs).into()),
            operations: self.operations.as_deref().map(Into::into),
            model: model.as_ref().or(self.model.as_ref()).map(|model| shortened(model).into()),
            tokens_in: spent.map(|spent| spent.tokens_in),
            tokens_out: spent.map(|spent| spent.tokens_out),
            tokens_cached: spent.map(|spent| spent.tokens_cached).filter(|cached| *cached > 0),
            usd: spent.and_then(|spent| spent.usd).map(Usd::dollars),
            estimated: spent.is_some_and(|spent| spent.is_estimate),
            // All else that passes has a rule to its name.
            approved: self.decision == Decision::Allow && self.rule.is_none(),
        };
        tracing::debug!("{}", Printable(&serde_json::to_string(&line).unwrap_or_default()));
        self.reporter.metrics.count(&line, duration);
        if !self.reporter.audit.append(&line) {
            self.reporter.metrics.audit_lines_lost.inc();
        }
    }
}
