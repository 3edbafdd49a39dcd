//! The opaque ids that are known to be of the allowed repositories, and how a reply teaches them.
//!
//! A reply is never searched. It is read only at the places where the query that it answers asked
//! for the `id` of something inside such a repository.

use std::{io, sync::Arc};

use aws_lc_rs::digest;
use bytes::{Bytes, BytesMut};
use http::{StatusCode, response::Parts};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::{http::pipeline::Stage, inspect::json::Object};

const MAX_IDS: usize = 50_000;
/// A longer reply passes, and teaches nothing.
const MAX_REPLY: usize = 8 << 20;

/// A tenant's. It holds digests, so that its size does not depend on what a server sends.
#[derive(Clone)]
pub struct KnownIds(Arc<Mutex<LruCache<Vec<u8>, (), foldhash::fast::RandomState>>>);

impl Default for KnownIds {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::unbounded_with_hasher(<_>::default()))))
    }
}

/// An id counts only for the host and the repositories under which it was seen.
pub struct Realm {
    known: KnownIds,
    prefix: digest::Context,
}

impl KnownIds {
    pub fn of(&self, host: &str, repositories: &[String]) -> Realm {
        let mut prefix = digest::Context::new(&digest::SHA256);
        prefix.update(format!("{host:?}{repositories:?}").as_bytes());
        Realm { known: self.clone(), prefix }
    }
}

impl Realm {
    pub fn has(&self, id: &str) -> bool {
        self.known.0.lock().get(&self.key(id)).is_some()
    }

    fn learn(&self, id: &str) {
        let mut known = self.known.0.lock();
        known.put(self.key(id), ());
        if known.len() > MAX_IDS {
            known.pop_lru();
        }
    }

    fn key(&self, id: &str) -> Vec<u8> {
        let mut hash = self.prefix.clone();
        hash.update(id.as_bytes());
        hash.finish().as_ref().to_vec()
    }
}

/// The keys of an object in a reply that hold ids to learn, or lead to some.
#[derive(Default)]
pub struct Places(pub Vec<(String, Place)>);

pub enum Place {
    Id,
    Within(Places),
}

impl Places {
    pub fn add(&mut self, key: &str, within: Self) {
        if !within.0.is_empty() {
            self.0.push((key.to_owned(), Place::Within(within)));
        }
    }
}

impl Place {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Within(places) if places.0.is_empty())
    }

    fn read(&self, value: &RawValue, realm: &Realm) -> serde_json::Result<()> {
        match (self, value.get().as_bytes().first()) {
            (Self::Id, Some(b'"')) => realm.learn(&serde_json::from_str::<String>(value.get())?),
            (Self::Within(Places(places)), Some(b'{')) => {
                let members: Object<'_> = serde_json::from_str(value.get())?;
                for (key, place) in places {
                    members.get(key).map_or(Ok(()), |member| place.read(member, realm))?;
                }
            }
            (Self::Within(_), Some(b'[')) => {
                // No connection is a list of lists, so this does not nest.
                let items: Vec<&RawValue> = serde_json::from_str(value.get())?;
                let mut objects = items.iter().filter(|item| item.get().starts_with('{'));
                objects.try_for_each(|item| self.read(item, realm))?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// What one entry's rules would have learnt from a reply: a place for each call's `data`.
pub struct Lesson {
    pub realm: Realm,
    pub places: Vec<Place>,
}

/// Holds a reply back until it is read, or the client could use an id before it is known.
pub struct Learner {
    lessons: Vec<Lesson>,
    held: BytesMut,
}

impl Learner {
    pub fn new(lessons: Vec<Lesson>) -> Self {
        Self { lessons, held: BytesMut::new() }
    }

    fn read(&self) -> serde_json::Result<()> {
        let answers = serde_json::from_slice::<Vec<Object<'_>>>(&self.held)
            .or_else(|_| serde_json::from_slice(&self.held).map(|answer| vec![answer]))?;
        for Lesson { realm, places } in
            self.lessons.iter().filter(|it| it.places.len() == answers.len())
        {
            for (place, answer) in places.iter().zip(&answers) {
                answer.get("data").map_or(Ok(()), |data| place.read(data, realm))?;
            }
        }
        Ok(())
    }
}

impl Stage for Learner {
    fn head(&mut self, head: &mut Parts) {
        if head.status != StatusCode::OK {
            self.lessons.clear();
        }
    }

    fn wants_body(&self) -> bool {
        !self.lessons.is_empty()
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.held.extend_from_slice(&piece);
        if self.held.len() > MAX_REPLY {
            self.lessons.clear();
        }
        Ok(if self.wants_body() { Bytes::new() } else { self.held.split().freeze() })
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        // What is not a GraphQL reply teaches nothing, and is the client's to complain of.
        let _ = self.read();
        Ok(self.held.split().freeze())
    }

    fn keeps_length(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_that_was_used_longest_ago_is_forgotten_and_realms_share_none() {
        let known = KnownIds::default();
        let realm = known.of("a.example", &["acme/app".into()]);
        for id in 0..=MAX_IDS {
            realm.learn(&id.to_string());
            assert!(id % 1000 != 0 || realm.has("0"));
        }
        assert!(realm.has("0") && !realm.has("1") && realm.has("2"));
        assert!(!known.of("b.example", &["acme/app".into()]).has("0"));
        assert!(!known.of("a.example", &["acme/web".into()]).has("0"));
    }

    #[test]
    fn a_reply_that_is_too_long_passes_whole_and_teaches_nothing() {
        let known = KnownIds::default();
        for (padding, is_learnt) in [(MAX_REPLY, false), (MAX_REPLY - 100, true)] {
            let places = vec![Place::Within(Places(vec![("id".into(), Place::Id)]))];
            let mut stage = Learner::new(vec![Lesson { realm: known.of("", &[]), places }]);
            let reply = format!(r#"{}{{"data":{{"id":"A"}}}}"#, " ".repeat(padding));
            let mut passed = Vec::new();
            for piece in reply.as_bytes().chunks(1 << 16) {
                passed.extend(stage.push(piece.to_vec().into()).unwrap());
            }
            passed.extend(stage.finish().unwrap());
            assert!(passed == reply.as_bytes());
            assert_eq!(known.of("", &[]).has("A"), is_learnt);
        }
    }
}
