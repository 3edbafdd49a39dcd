//! Which tenant each client belongs to.
//!
//! A client is one tenant's at most. If two claim it, the one that had it keeps it. Where neither
//! had it first, as at the start, it is nobody's, so that replicas never serve it as different tenants.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use aws_lc_rs::hmac;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::{
    source::{Claim, read_token},
    terminal::Printable,
};

/// Stands for a token. Its key is this process's alone, so the time that it takes to find or
/// compare one says nothing about any token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(token: &[u8]) -> Self {
        static KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
            hmac::Key::generate(hmac::HMAC_SHA256, &aws_lc_rs::rand::SystemRandom::new())
                .expect("the system has a source of randomness")
        });
        Self(hmac::sign(&KEY, token).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Account(String),
    Token(Digest),
}

#[derive(Clone)]
pub struct Member {
    pub tenant: Arc<str>,
    /// The service account, or the token file's path.
    pub name: Arc<str>,
}

pub enum Holder {
    Tenant(Member),
    Disputed,
    Nobody,
}

#[derive(Default)]
pub struct Register {
    books: RwLock<Books>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Books {
    tenants: HashMap<Arc<str>, Vec<Entry>>,
    claimants: HashMap<Key, Claimants>,
    is_open: bool,
}

#[derive(Clone, PartialEq)]
struct Entry {
    name: Arc<str>,
    file: Option<PathBuf>,
    /// Or why the file gives none.
    key: Result<Key, String>,
}

#[derive(Default)]
struct Claimants {
    /// The first is the holder, unless it is disputed.
    all: Vec<Member>,
    is_disputed: bool,
}

fn key_in(path: &Path) -> Result<Key, String> {
    read_token(path).map(|token| Key::Token(Digest::of(&token)))
}

impl Register {
    pub fn holder(&self, key: &Key) -> Holder {
        match self.books.read().claimants.get(key) {
            Some(Claimants { is_disputed: true, .. }) => Holder::Disputed,
            found => {
                found.and_then(|it| it.all.first().cloned()).map_or(Holder::Nobody, Holder::Tenant)
            }
        }
    }

    /// Changes whenever a client may have been lost.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// From now on, the tenant that has a client keeps it.
    pub fn open(&self) {
        self.books.write().is_open = true;
    }

    /// Gives the tenant these clients in place of its own. An error names the claim by its
    /// position, and changes nothing.
    pub fn enrol(&self, tenant: &Arc<str>, claims: &[&Claim]) -> Result<(), (usize, String)> {
        let entries = Vec::from_iter(claims.iter().map(|claim| match claim {
            Claim::ServiceAccount(name) => Entry {
                name: name.as_str().into(),
                file: None,
                key: Ok(Key::Account(name.clone())),
            },
            Claim::TokenFile(path) => Entry {
                name: path.to_string_lossy().into(),
                file: Some(path.clone()),
                key: key_in(path),
            },
        }));
        let mut books = self.books.write();
        let had = books.tenants.get(tenant).map_or(&[][..], Vec::as_slice);
        // What is wrong with a client that it has already must not hold up the rest of its policy.
        let is_new =
            |entry: &Entry| !had.iter().any(|old| old.name == entry.name && old.file == entry.file);
        for (position, entry) in entries.iter().enumerate().filter(|(_, entry)| is_new(entry)) {
            let key = entry.key.as_ref().map_err(|why| (position, why.clone()))?;
            if let Some(rival) = books.rival(key, tenant).filter(|_| books.is_open) {
                return Err((
                    position,
                    format!("{}: remove it from one of them", clash(entry, rival)),
                ));
            }
        }
        self.replace(&mut books, tenant, entries);
        Ok(())
    }

    pub fn dismiss(&self, tenant: &str) {
        self.replace(&mut self.books.write(), &tenant.into(), Vec::new());
    }

    /// Reads every token file again. One that cannot be used proves nobody.
    pub fn reread(&self) {
        let tenants = self.books.read().tenants.clone();
        for (tenant, had) in tenants {
            let mut entries = had.clone();
            for Entry { file, key, .. } in &mut entries {
                file.iter().for_each(|file| *key = key_in(file));
            }
            if entries != had {
                let mut books = self.books.write();
                if books.tenants.get(&tenant) == Some(&had) {
                    self.replace(&mut books, &tenant, entries);
                }
            }
        }
    }

    fn replace(&self, books: &mut Books, tenant: &Arc<str>, entries: Vec<Entry>) {
        let had = books.tenants.remove(tenant).unwrap_or_default();
        let is_kept = |key: &&Key| entries.iter().any(|entry| entry.key.as_ref() == Ok(*key));
        let lost =
            Vec::from_iter(had.iter().flat_map(|entry| &entry.key).filter(|key| !is_kept(key)));
        lost.iter().for_each(|key| books.release(key, tenant));
        for entry in entries.iter().filter(|entry| !had.contains(entry)) {
            if let Err(why) = books.claim(entry, tenant) {
                tracing::error!("tenant {tenant}: {}", Printable(&why));
            }
        }
        if !entries.is_empty() {
            books.tenants.insert(tenant.clone(), entries);
        }
        if !lost.is_empty() {
            self.changes.send_replace(());
        }
    }
}

impl Books {
    fn rival(&self, key: &Key, tenant: &str) -> Option<&Member> {
        self.claimants.get(key)?.all.iter().find(|member| &*member.tenant != tenant)
    }

    /// An error says why the client is not this tenant's.
    fn claim(&mut self, entry: &Entry, tenant: &Arc<str>) -> Result<(), String> {
        let key =
            entry.key.as_ref().map_err(|why| format!("{why}. Until then it proves no client"))?;
        let clash = self.rival(key, tenant).map(|rival| clash(entry, rival));
        let claimants = self.claimants.entry(key.clone()).or_default();
        let member = Member { tenant: tenant.clone(), name: entry.name.clone() };
        match claimants.all.iter_mut().find(|earlier| earlier.tenant == *tenant) {
            Some(earlier) => *earlier = member,
            None => claimants.all.push(member),
        }
        let Some(clash) = clash else { return Ok(()) };
        claimants.is_disputed |= !self.is_open;
        let outcome = if claimants.is_disputed { "neither has it" } else { "the first keeps it" };
        Err(format!("{clash}, and {outcome}: remove it from one of them"))
    }

    fn release(&mut self, key: &Key, tenant: &str) {
        let Some(claimants) = self.claimants.get_mut(key) else { return };
        let was_first = claimants.all.first().is_some_and(|first| &*first.tenant == tenant);
        claimants.all.retain(|member| &*member.tenant != tenant);
        claimants.is_disputed = (claimants.is_disputed || was_first) && claimants.all.len() > 1;
        if claimants.all.is_empty() {
            self.claimants.remove(key);
        }
    }
}

fn clash(entry: &Entry, rival: &Member) -> String {
    let what = if entry.file.is_some() { "the token in" } else { "the service account" };
    format!("{what} {} is also claimed by the tenant {}", entry.name, rival.tenant)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enrol(register: &Register, tenant: &str, accounts: &[&str]) -> Result<(), (usize, String)> {
        let claims =
            Vec::from_iter(accounts.iter().map(|it| Claim::ServiceAccount(it.to_string())));
        register.enrol(&tenant.into(), &Vec::from_iter(&claims))
    }

    fn holder(register: &Register, account: &str) -> String {
        match register.holder(&Key::Account(account.into())) {
            Holder::Tenant(member) => member.tenant.to_string(),
            Holder::Disputed => "disputed".into(),
            Holder::Nobody => "nobody".into(),
        }
    }

    #[test]
    fn a_client_claimed_twice_at_the_start_is_nobodys_until_one_gives_way() {
        for order in [["a", "b"], ["b", "a"]] {
            let register = Register::default();
            order
                .iter()
                .for_each(|name| enrol(&register, name, &["n/x", &format!("n/{name}")]).unwrap());
            register.open();
            assert_eq!(
                ["n/x", "n/a", "n/b"].map(|it| holder(&register, it)),
                ["disputed", "a", "b"]
            );
            enrol(&register, "a", &["n/x"]).unwrap();
            assert_eq!(["n/x", "n/a"].map(|it| holder(&register, it)), ["disputed", "nobody"]);
            register.dismiss("a");
            assert_eq!(holder(&register, "n/x"), "b");
        }
    }

    #[test]
    fn a_newcomer_cannot_take_a_client_and_changes_nothing_by_trying() {
        let register = Register::default();
        enrol(&register, "b", &["n/x"]).unwrap();
        enrol(&register, "a", &["n/y"]).unwrap();
        register.open();
        let (position, why) = enrol(&register, "a", &["n/z", "n/x"]).unwrap_err();
        assert!(position == 1 && why.contains("the tenant b"), "{why}");
        assert_eq!(["n/x", "n/y", "n/z"].map(|it| holder(&register, it)), ["b", "a", "nobody"]);
    }
}
