//! A cover is dropped when the host replaces the file beneath it. Nothing can mount in a running
//! container, so that ends the run.

use std::{io, path::PathBuf, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::{
    disk,
    sandbox::{Error, View},
};

const POLL: Duration = Duration::from_millis(50);

/// Each covered path, with the identity of what was there at the start.
pub struct Covers(Vec<(PathBuf, (u64, u64))>);

impl Covers {
    pub fn of(view: &View) -> Self {
        let hidden = view.hidden.iter().filter(|path| view.is_in_container(path));
        let identified =
            |path: &PathBuf| Some((path.clone(), disk::identity(&path.metadata().ok()?)));
        Self(hidden.filter_map(identified).collect())
    }

    /// Gives what completes when one of them has been replaced. A host that needs a sidecar may
    /// have no inotify, and so `polls`.
    pub fn first_replaced(
        self,
        polls: bool,
    ) -> Result<LocalBoxFuture<'static, io::Result<PathBuf>>, Error> {
        Ok(match polls {
            _ if self.0.is_empty() => std::future::pending().boxed_local(),
            #[cfg(target_os = "linux")]
            false => {
                let paths = self.0.into_iter().map(|(path, _)| (path, false)).collect();
                crate::sandbox::linux::watch::Watch::open(paths)?.first_replaced().boxed_local()
            }
            _ => self.poll().map(Ok).boxed_local(),
        })
    }

    /// One that has gone counts too, since the next file there could get the same identity.
    async fn poll(self) -> PathBuf {
        loop {
            for (path, identity) in &self.0 {
                if !path.metadata().is_ok_and(|now| disk::identity(&now) == *identity) {
                    return path.clone();
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
