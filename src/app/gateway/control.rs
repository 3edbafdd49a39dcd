//! A gateway's control socket. Of a proxy's commands, only `reload` has work to do here.

use std::{io, path::Path, sync::Arc};

use tokio::sync::mpsc;

use crate::app::control::{self, Command, ReloadRequest, Reply};

pub fn serve(
    folder: &Path,
    reloads: mpsc::Sender<ReloadRequest>,
    addresses: Arc<[String]>,
) -> io::Result<()> {
    control::listen(folder, move |command| {
        let (reloads, addresses) = (reloads.clone(), addresses.clone());
        async move {
            match command {
                Command::Reload => match control::reload(&reloads).await {
                    Reply::Reloaded(Err(setbacks)) => Reply::ReloadedInPart(setbacks),
                    reply => reply,
                },
                Command::Listening => Reply::Listening(addresses.to_vec()),
                Command::Pending => Reply::Pending(Vec::new()),
                Command::Answer { .. } => Reply::Answered(None),
                Command::Allow(wanted) => {
                    let refusal = "this is a gateway: add the host to the tenant's file";
                    Reply::Added(vec![Err(refusal.to_owned()); wanted.len()])
                }
                Command::Disallow { .. } | Command::ListAllowed => Reply::Allowed(Vec::new()),
            }
        }
    })
}
