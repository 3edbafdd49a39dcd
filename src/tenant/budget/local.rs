//! The ledger of one machine: in memory for the proxy's life, and in a folder for each period.

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{
    folder::{Folder, HoldFile},
    ledger::{Admission, Claim, Hold, Ledger, Standing, obstacle},
};
use crate::{
    policy::{Amount, Budget, Reason},
    stop::Stop,
};

pub struct Local {
    life: Arc<Mutex<Life>>,
    folder: Folder,
}

#[derive(Default)]
struct Life {
    spent: Amount,
    held: Vec<Amount>,
}

struct LocalHold {
    life: Arc<Mutex<Life>>,
    most: Amount,
    file: Option<HoldFile>,
}

impl Local {
    /// The folder is not touched until a budget has a period.
    pub fn new(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self { life: Arc::default(), folder: Folder(folder) })
    }

    fn admit_now(&self, budgets: &[Budget], claim: Claim) -> std::io::Result<Admission> {
        let (mut life, now) = (self.life.lock(), SystemTime::now());
        let has_period = budgets.iter().any(|budget| budget.per.is_some());
        let book = has_period.then(|| self.folder.open(now)).transpose()?;
        let held = life.held.iter().copied().fold(Amount::default(), Amount::plus);
        let standing = |budget: &Budget| match book.as_ref().zip(budget.per) {
            Some((book, period)) => book.standing(period),
            None => Standing { spent: life.spent, held },
        };
        if let Some(obstacle) = obstacle(budgets, standing) {
            return Ok(obstacle);
        }
        let file = book.map(|book| book.hold(claim, now)).transpose()?;
        life.held.push(claim.most);
        let hold = LocalHold { life: self.life.clone(), most: claim.most, file };
        Ok(Admission::Admitted(Box::new(hold)))
    }
}

impl Ledger for Local {
    fn admit<'a>(
        &'a self,
        budgets: &'a [Budget],
        claim: Claim,
    ) -> BoxFuture<'a, Result<Admission, Stop>> {
        Box::pin(std::future::ready(self.admit_now(budgets, claim).map_err(|error| {
            let fix = format!(
                "{}: {error}. Free disk space, or delete that folder to count from zero",
                self.folder.0.display()
            );
            let why = "the record of what the budget has spent cannot be used";
            Reason::BudgetExceeded.because(why).fix(fix).into()
        })))
    }
}

impl Hold for LocalHold {
    fn settle(self: Box<Self>, charge: Amount) {
        let mut life = self.life.lock();
        life.spent = life.spent.plus(charge);
        if let Some(at) = life.held.iter().position(|held| *held == self.most) {
            life.held.swap_remove(at);
        }
        if let Some(Err(error)) = self.file.map(|file| file.settle(charge, SystemTime::now())) {
            tracing::warn!("a call is charged to the budget as an estimate: {error}");
        }
    }
}
