//! Requests that wait for a person.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::Instant};

use crate::{
    policy::{Authority, Reason, Refusal},
    report::{Alerts, MAX_TEXT},
    terminal::Printable,
};

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_WAITING: usize = 64;
const MAX_TOLD_A_MINUTE: usize = 100;

/// What the person is asked about.
#[derive(Debug, Clone)]
pub struct Ask {
    pub target: Authority,
    pub method: String,
    pub path: Option<String>,
    pub tool: Option<String>,
    pub refs: Option<String>,
    pub operations: Option<String>,
    pub model: Option<String>,
    pub rule: Option<String>,
    /// The client's own ids for it, by which it can cancel it.
    pub ids: Vec<String>,
}

/// A waiting request, as `standin pending --json` prints it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    pub id: String,
    pub time: String,
    pub method: String,
    pub host: String,
    pub port: u16,
    pub path: Option<String>,
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refs: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operations: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub rule: Option<String>,
}

impl std::fmt::Display for Pending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { method, host, port, path, .. } = self;
        let tool = self.tool.as_ref().map(|tool| format!("tool {tool}: ")).unwrap_or_default();
        let refs = self.refs.as_ref().map(|refs| format!("push {refs}: ")).unwrap_or_default();
        let operations = self.operations.as_ref().map(|all| format!("{all}: ")).unwrap_or_default();
        let model = self.model.as_ref().map(|name| format!("model {name}: ")).unwrap_or_default();
        Printable(&format!(
            "{model}{tool}{refs}{operations}{method} {host}:{port}{}",
            path.as_deref().unwrap_or("")
        ))
        .fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve,
    /// This request, and all that would ask on its host and port until the proxy ends.
    ApproveHost,
    Reject,
}

#[derive(Default)]
pub struct Approvals {
    state: Mutex<State>,
    alerts: Arc<Alerts>,
}

#[derive(Default)]
struct State {
    waiting: Vec<Waiting>,
    approved_hosts: HashSet<Authority>,
    /// When the person was told of each request in the last minute.
    told: Vec<Instant>,
}

impl State {
    /// A client that asks and leaves frees its place, so the queue alone would not stop a flood.
    fn may_tell(&mut self) -> bool {
        self.told.retain(|told| told.elapsed() < Duration::from_secs(60));
        let has_room = self.told.len() < MAX_TOLD_A_MINUTE;
        self.told.extend(has_room.then(Instant::now));
        has_room
    }
}

struct Waiting {
    shown: Pending,
    target: Authority,
    ids: Vec<String>,
    answer: oneshot::Sender<Answer>,
}

impl Approvals {
    pub fn new(alerts: Arc<Alerts>) -> Self {
        Self { state: Mutex::default(), alerts }
    }

    /// Waits for a yes. Dropping the future, as when the client leaves, withdraws the request.
    pub async fn ask(&self, ask: Ask) -> Result<(), Refusal> {
        let refuse = |why: &str| {
            let refusal = Reason::NotApproved.because(format!(
                "this request to {} needs a person's approval, {why}",
                ask.target
            ));
            let refusal = refusal.fix("answer in `standin watch`, or with `standin approve ID`");
            Refusal { rule: ask.rule.as_deref().map(Into::into), ..refusal }
        };
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.lock();
            if state.approved_hosts.contains(&ask.target) {
                return Ok(());
            }
            if state.waiting.len() >= MAX_WAITING {
                return Err(refuse("and too many others are waiting"));
            }
            let shown = pending(&ask);
            if state.may_tell() {
                tracing::warn!(
                    "waiting: {shown}\n  answer: standin approve {0}, or standin reject {0}",
                    shown.id
                );
            }
            self.alerts.raise(|| {
                let (target, options) = (&ask.target, self.alerts.options());
                format!("a request to {target} waits for you. To answer: standin watch{options}")
            });
            let (target, ids) = (ask.target.clone(), ask.ids.clone());
            state.waiting.push(Waiting { shown, target, ids, answer });
        }
        match tokio::time::timeout(PATIENCE, answered).await {
            Ok(Ok(Answer::Approve | Answer::ApproveHost)) => Ok(()),
            Ok(Ok(Answer::Reject)) => Err(refuse("and was rejected")),
            Ok(Err(_)) => Err(refuse("and its client cancelled it")),
            Err(_) => Err(refuse("and none came in two minutes")),
        }
    }

    /// A yes that came later would run what the client has given up on.
    pub fn cancel(&self, target: &Authority, id: &String) {
        self.lock()
            .waiting
            .retain(|waiting| waiting.target != *target || !waiting.ids.contains(id));
    }

    /// Lets those go on that waited only because no rule named their host. Each is judged anew.
    pub fn release_unlisted(&self, is_listed: impl Fn(&Authority) -> bool) {
        let is_released =
            |waiting: &mut Waiting| waiting.shown.rule.is_none() && is_listed(&waiting.target);
        for waiting in self.lock().waiting.extract_if(.., is_released) {
            let _ = waiting.answer.send(Answer::Approve);
        }
    }

    pub fn pending(&self) -> Vec<Pending> {
        self.lock().waiting.iter().map(|waiting| waiting.shown.clone()).collect()
    }

    /// Gives the request that was answered, if one with this id was waiting.
    pub fn answer(&self, id: &str, answer: Answer) -> Option<Pending> {
        let mut state = self.lock();
        let Waiting { shown, target, .. } =
            state.waiting.iter().find(|waiting| waiting.shown.id == id)?;
        let (shown, host) =
            (shown.clone(), (answer == Answer::ApproveHost).then(|| target.clone()));
        let is_answered = |waiting: &mut Waiting| {
            waiting.shown.id == id || host.as_ref() == Some(&waiting.target)
        };
        for waiting in state.waiting.extract_if(.., is_answered) {
            let _ = waiting.answer.send(answer);
        }
        state.approved_hosts.extend(host);
        Some(shown)
    }

    fn lock(&self) -> parking_lot::MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.waiting.retain(|waiting| !waiting.answer.is_closed());
        state
    }
}

fn pending(ask: &Ask) -> Pending {
    // Random, so that an id names one request among all running proxies, and is never used again.
    let mut id = [0; 4];
    aws_lc_rs::rand::fill(&mut id).expect("the system has a source of randomness");
    let shown = |text: &String| match text.char_indices().nth(MAX_TEXT) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.clone(),
    };
    Pending {
        id: hex::encode(id),
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        method: shown(&ask.method),
        host: ask.target.host.to_string(),
        port: ask.target.port,
        path: ask.path.as_ref().map(shown),
        tool: ask.tool.as_ref().map(shown),
        refs: ask.refs.as_ref().map(shown),
        operations: ask.operations.clone(),
        model: ask.model.clone(),
        rule: ask.rule.clone(),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_so_many_requests_a_minute_are_announced() {
        let mut state = State::default();
        assert_eq!((0..500).filter(|_| state.may_tell()).count(), MAX_TOLD_A_MINUTE);
        tokio::time::advance(Duration::from_secs(60)).await;
        assert!(state.may_tell());
    }

    #[tokio::test(start_paused = true)]
    async fn the_queue_is_bounded_and_silence_refuses_after_two_minutes() {
        let (approvals, start) = (Approvals::default(), tokio::time::Instant::now());
        let target = Authority::parse("a.example:443", None).unwrap();
        let (path, tool, refs, operations, model, rule, ids) = Default::default();
        let ask =
            Ask { target, method: "POST".into(), path, tool, refs, operations, model, rule, ids };
        let outcomes = join_all((0..=MAX_WAITING).map(async |_| {
            let refusal = approvals.ask(ask.clone()).await.unwrap_err();
            assert_eq!(refusal.reason, Reason::NotApproved);
            start.elapsed().as_secs()
        }));
        let mut waited = outcomes.await;
        waited.sort_unstable();
        assert_eq!(waited, [vec![0], vec![120; MAX_WAITING]].concat());
        assert!(approvals.pending().is_empty());
    }
}
