//! Learns the number by which a forge knows an allowed repository, from that repository's replies.
//! Clients go on to use it, as in the link to a list's next page.

use std::{io, sync::Arc};

use bytes::Bytes;
use http::{header::LINK, response::Parts};
use serde::Deserialize;

use crate::{
    http::pipeline::Stage,
    policy::{IdIn, Routes},
};

/// A repository's description takes a few kilobytes.
const MAX_BODY: usize = 1 << 20;

pub struct Learner {
    routes: Arc<Routes>,
    place: IdIn,
    /// A copy, for as long as the id may be found in it.
    body: Option<Vec<u8>>,
}

#[derive(Deserialize)]
struct Repository {
    id: u64,
}

impl Learner {
    pub fn new(routes: Arc<Routes>, place: IdIn) -> Self {
        Self { routes, place, body: None }
    }
}

impl Stage for Learner {
    fn head(&mut self, head: &mut Parts) {
        match self.place {
            _ if !head.status.is_success() => {}
            IdIn::Body => self.body = Some(Vec::new()),
            // Only the first link, since the sandbox chose the query that follows its path.
            IdIn::Link => {
                let link = head.headers.get(LINK).and_then(|links| {
                    url::Url::parse(links.to_str().ok()?.strip_prefix('<')?.split_once('>')?.0).ok()
                });
                if let Some(id) = link.and_then(|link| self.routes.id_in(link.path())) {
                    self.routes.ids.add(id);
                }
            }
        }
    }

    fn wants_body(&self) -> bool {
        self.body.is_some()
    }

    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        self.body.take_if(|body| body.len() + piece.len() > MAX_BODY);
        self.body.iter_mut().for_each(|body| body.extend_from_slice(&piece));
        Ok(piece)
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        if let Ok(Repository { id }) = serde_json::from_slice(&self.body.take().unwrap_or_default())
        {
            self.routes.ids.add(id.to_string());
        }
        Ok(Bytes::new())
    }

    fn keeps_length(&self) -> bool {
        true
    }

    fn has_changed(&self) -> bool {
        false
    }
}
