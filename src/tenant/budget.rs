//! Budgets: each model call waits for its share of one, and gives back what it did not use.

mod claim;
mod folder;
pub mod ledger;
mod local;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

pub(super) use self::claim::claim;
use self::{
    ledger::{Admission, Claim, Hold, Ledger},
    local::Local,
};
use super::Tenant;
use crate::{
    policy::{Amount, Budget, Reason, Refusal},
    stop::Stop,
    usage::Usage,
};

/// Another process may end the call that is waited for, so the ledger is asked on a timer.
const ASK_AGAIN: Duration = Duration::from_millis(50);

pub struct Gate {
    ledger: Mutex<Arc<dyn Ledger>>,
    /// Calls are admitted in the order in which they came.
    queue: tokio::sync::Mutex<()>,
}

/// Leave to make one call. Dropped without a charge, it costs nothing.
pub struct Ticket(Mutex<Option<Box<dyn Hold>>>);

impl Gate {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { ledger: Mutex::new(Local::new(folder)), queue: tokio::sync::Mutex::default() }
    }

    /// Has another store take the place of this machine's. Call it before any request is served.
    pub fn keep_in(&self, ledger: Arc<dyn Ledger>) {
        *self.ledger.lock() = ledger;
    }
}

impl Tenant {
    /// Waits while the calls under way could use all that is left.
    pub(super) async fn admit(&self, claim: Claim) -> Result<Arc<Ticket>, Stop> {
        let _turn = self.budget.queue.lock().await;
        let ledger = self.budget.ledger.lock().clone();
        loop {
            let generation = self.generation();
            let budgets = &generation.policy.spec().budgets;
            match ledger.admit(budgets, claim).await? {
                Admission::Admitted(hold) => return Ok(Arc::new(Ticket(Some(hold).into()))),
                Admission::Busy => tokio::time::sleep(ASK_AGAIN).await,
                Admission::Spent { budget, spent } => {
                    return Err(refusal(&budgets[budget], spent).into());
                }
            }
        }
    }
}

fn refusal(budget: &Budget, spent: Amount) -> Refusal {
    let mut why = format!("the budget of {budget} is spent, with {} used", budget.describe(spent));
    if let Some(period) = budget.per {
        let end = UNIX_EPOCH + Duration::from_secs(period.window(SystemTime::now()).end);
        why += &format!(". It starts anew at {}", humantime::format_rfc3339_seconds(end));
    }
    let otherwise = if budget.per.is_some() { "wait" } else { "start standin again" };
    Reason::BudgetExceeded.because(why).fix(format!("raise {}, or {otherwise}", budget.origin))
}

impl Ticket {
    pub fn charge(&self, usage: &Usage) {
        let nano_usd = usage.usd.unwrap_or_default().0;
        self.settle(Amount { tokens: usage.tokens.total(), nano_usd });
    }

    fn settle(&self, charge: Amount) {
        if let Some(hold) = self.0.lock().take() {
            hold.settle(charge);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.settle(Amount::default());
    }
}
