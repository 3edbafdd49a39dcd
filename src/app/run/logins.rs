//! What a sign-in needs of the sandbox: a way in for the browser, or the client's file of placeholders.

use crate::{
    app::Failure,
    credential::Vault,
    sandbox::{Ports, Publication, View},
};

pub fn prepare(vault: &Vault, view: &View, ports: &Ports) -> Result<(), Failure> {
    for sign_in in vault.logins() {
        // Another session may be waiting for the same sign-in, which will then serve both.
        if let Some(port) = sign_in.callback_port()
            && let Err(error) = ports.publish(Publication { host: port, sandbox: port })
        {
            tracing::info!(
                "a browser cannot sign this session in to {}: {error}",
                sign_in.service()
            );
        }
        match view.private_home().zip(sign_in.file()) {
            Some((home, (path, Some(text)))) => home.seed(path, text.as_bytes())?,
            Some((home, (path, None))) => home.remove(path)?,
            None => {}
        }
    }
    Ok(())
}
