//! What a store of spending must do. Each call is admitted, and later settled.

use futures_util::future::BoxFuture;

use crate::{
    policy::{Amount, Budget},
    stop::Stop,
};

pub trait Ledger: Send + Sync {
    /// Applies [`obstacle`] and records the claim, in one step that no other call comes between.
    fn admit<'a>(
        &'a self,
        budgets: &'a [Budget],
        claim: Claim,
    ) -> BoxFuture<'a, Result<Admission, Stop>>;
}

/// A claim that is on record.
pub trait Hold: Send + Sync {
    /// Puts what the call used in the claim's place.
    fn settle(self: Box<Self>, charge: Amount);
}

#[derive(Debug, Clone, Copy)]
pub struct Claim {
    /// The most that the call could use.
    pub most: Amount,
    /// What is charged if the proxy dies before it settles.
    pub if_lost: Amount,
}

pub enum Admission {
    Admitted(Box<dyn Hold>),
    /// The calls under way could use all that is left.
    Busy,
    Spent {
        /// Its position among those given.
        budget: usize,
        spent: Amount,
    },
}

/// What counts against one budget.
#[derive(Debug, Default, Clone, Copy)]
pub struct Standing {
    pub spent: Amount,
    /// The most that the calls under way could use.
    pub held: Amount,
}

/// Why one more call cannot start, if it cannot.
///
/// The call's own size plays no part, so a small budget still serves a client that asks for a long
/// reply. Only the last call to be admitted can then pass a limit.
pub fn obstacle(budgets: &[Budget], of: impl Fn(&Budget) -> Standing) -> Option<Admission> {
    let is_busy = |budget: &Budget| budget.is_reached_by(of(budget).spent.plus(of(budget).held));
    match budgets.iter().position(|budget| budget.is_reached_by(of(budget).spent)) {
        Some(at) => Some(Admission::Spent { budget: at, spent: of(&budgets[at]).spent }),
        None => budgets.iter().any(is_busy).then_some(Admission::Busy),
    }
}
