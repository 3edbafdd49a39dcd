//! A tenant's budget, kept in the store.
//!
//! Each report to the store says all that this process has spent and now holds for the tenant. So a
//! report may be lost or repeated, and the next one puts it right.

use std::{
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::Script;
use serde::Serialize;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    store::{Link, PATIENCE, RETRY, Store, unavailable},
    unrecorded::{Pair, Spend, Unrecorded},
};
use crate::{
    policy::{Amount, Budget, Period},
    stop::Stop,
    tenant::budget::ledger::{Admission, Claim, Hold, Ledger},
};

/// After this long without a report, the others take this replica's calls for lost.
const LEASE: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(5);
/// The script counts in doubles, which an absurd charge would leave too coarse for those after it.
const MAX_CHARGE: u64 = 1 << 46;

static REPORT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("account.lua")));

pub struct Account {
    this: Weak<Self>,
    store: Arc<Store>,
    unrecorded: Arc<Unrecorded>,
    books: Mutex<Books>,
    /// One report at a time, or an older could overwrite a newer.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

struct Books {
    spend: Spend,
    holds: HashMap<u64, Held>,
    /// Counts every change, and names each hold.
    version: u64,
    /// The last version that the store is known to have.
    reported: u64,
    is_attended: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Held {
    most: Pair,
    if_lost: Pair,
}

struct Call {
    account: Arc<Account>,
    id: u64,
}

impl Account {
    pub fn open(store: &Arc<Store>, unrecorded: &Arc<Unrecorded>, tenant: &str) -> Arc<Self> {
        let mut random = [0; 8];
        aws_lc_rs::rand::fill(&mut random).expect("the system has a source of randomness");
        let (tenant, replica) = (tenant.to_owned(), u64::from_ne_bytes(random));
        Self::new(store, unrecorded, Spend { tenant, replica, total: [0; 2], recorded: [0; 2] })
    }

    /// Finishes the reporting of a process that has ended.
    pub fn resume(store: &Arc<Store>, unrecorded: &Arc<Unrecorded>, spend: Spend) {
        let account = Self::new(store, unrecorded, spend.clone());
        account.books.lock().version += 1;
        account.changed.notify_one();
        store.spawn(account.keep_reporting(Some(spend)));
    }

    fn new(store: &Arc<Store>, unrecorded: &Arc<Unrecorded>, spend: Spend) -> Arc<Self> {
        let holds = HashMap::default();
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            store: store.clone(),
            unrecorded: unrecorded.clone(),
            books: Mutex::new(Books { spend, holds, version: 0, reported: 0, is_attended: false }),
            turn: tokio::sync::Mutex::default(),
            changed: Notify::new(),
        })
    }

    async fn report(&self, wanted: Option<(&[Budget], Held)>) -> Result<Option<Admission>, Stop> {
        let _turn = timeout(2 * PATIENCE, self.turn.lock()).await.map_err(|_| unavailable())?;
        let link = self.store.link()?;
        let (spend, held, version) = {
            let mut books = self.books.lock();
            // Until the answer comes, nobody knows whether the store has this claim.
            books.version += 1;
            (books.spend.clone(), books.held(), books.version)
        };
        let _however_it_ends = Attend(self);
        let (verdict, budget, tokens, nano_usd) = send(link, &spend, held, wanted).await?;

        let mut books = self.books.lock();
        (books.spend.recorded, books.reported) = (spend.total, version);
        Ok(match (verdict.as_str(), wanted) {
            ("admitted", Some((_, claim))) => {
                books.holds.insert(version, claim);
                Some(Admission::Admitted(Box::new(Call { account: self.shared(), id: version })))
            }
            ("spent", Some((budgets, _))) if budget < budgets.len() => {
                Some(Admission::Spent { budget, spent: Amount { tokens, nano_usd } })
            }
            ("busy", _) => Some(Admission::Busy),
            _ => None,
        })
    }

    /// Sees to it that the store hears of each change, and that no hold lapses.
    fn attend(&self) {
        let mut books = self.books.lock();
        if books.reported < books.version {
            self.changed.notify_one();
        }
        if !books.is_clear() && !std::mem::replace(&mut books.is_attended, true) {
            self.store.spawn(self.shared().keep_reporting(None));
        }
    }

    /// Ends when there is nothing left to report, so an idle tenant has no task.
    async fn keep_reporting(self: Arc<Self>, mut on_disk: Option<Spend>) {
        self.books.lock().is_attended = true;
        loop {
            let _ = timeout(RENEW_EVERY, self.changed.notified()).await;
            while self.report(None).await.is_err() {
                let spend = self.books.lock().spend.clone();
                if spend.total != spend.recorded && on_disk.as_ref() != Some(&spend) {
                    self.unrecorded.save(on_disk.insert(spend));
                }
                sleep(RETRY).await;
            }
            if let Some(spend) = on_disk.take() {
                self.unrecorded.forget(&spend);
            }
            let mut books = self.books.lock();
            if books.is_clear() {
                books.is_attended = false;
                return;
            }
        }
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("an account is borrowed only through its Arc")
    }
}

/// Gives the script's answer.
async fn send(
    link: Link,
    spend: &Spend,
    held: Held,
    wanted: Option<(&[Budget], Held)>,
) -> Result<(String, usize, u64, u64), Stop> {
    let (prefix, replica) = (super::prefix(&spend.tenant), format!("{:016x}", spend.replica));
    let mut call = REPORT.key(format!("{prefix}holds"));
    call.key(format!("{prefix}counted:{replica}")).key(format!("{prefix}spent"));
    let (mut windows, now) = (vec![json!({ "starts": 0 })], link.now());
    for period in Period::ALL {
        let window = period.window(now);
        call.key(format!("{prefix}spent:{}:{}", period.name(), window.start));
        windows.push(json!({ "starts": window.start, "ends": window.end }));
    }
    let mut report = json!({
        "replica": replica, "total": spend.total, "recorded": spend.recorded,
        "held": held, "lease": LEASE.as_secs(), "windows": windows,
    });
    if let Some((budgets, claim)) = wanted {
        let limits = Vec::from_iter(budgets.iter().map(|budget| {
            let period = Period::ALL.iter().position(|period| Some(*period) == budget.per);
            let amount = [budget.tokens, budget.nano_usd].map(|limit| limit.unwrap_or(u64::MAX));
            json!({ "window": period.map_or(0, |at| at + 1), "amount": amount })
        }));
        report["wanted"] = json!({ "claim": claim, "limits": limits });
    }
    link.run(call.arg(report.to_string())).await
}

impl Ledger for Account {
    fn admit<'a>(
        &'a self,
        budgets: &'a [Budget],
        claim: Claim,
    ) -> BoxFuture<'a, Result<Admission, Stop>> {
        let claim = Held { most: pair(claim.most), if_lost: pair(claim.if_lost) };
        Box::pin(async move { self.report(Some((budgets, claim))).await?.ok_or_else(unavailable) })
    }
}

impl Hold for Call {
    fn settle(self: Box<Self>, charge: Amount) {
        let mut books = self.account.books.lock();
        books.holds.remove(&self.id);
        books.spend.total = sum(books.spend.total, pair(charge));
        books.version += 1;
        drop(books);
        self.account.attend();
    }
}

impl Books {
    fn held(&self) -> Held {
        self.holds.values().fold(Held::default(), |all, one| Held {
            most: sum(all.most, one.most),
            if_lost: sum(all.if_lost, one.if_lost),
        })
    }

    fn is_clear(&self) -> bool {
        self.holds.is_empty() && self.reported == self.version
    }
}

/// Attends to the account when dropped, as it also is when a client leaves in mid-report.
struct Attend<'a>(&'a Account);

impl Drop for Attend<'_> {
    fn drop(&mut self) {
        self.0.attend();
    }
}

fn pair(amount: Amount) -> Pair {
    [amount.tokens, amount.nano_usd].map(|number| number.min(MAX_CHARGE))
}

fn sum(a: Pair, b: Pair) -> Pair {
    [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])]
}
