//! The client's token, as its file has it now.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::watch;

use crate::{http::carriage::Token, source::read_token};

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct TokenFile {
    path: PathBuf,
    token: watch::Sender<Token>,
}

impl TokenFile {
    pub fn follow(path: PathBuf) -> Result<Arc<Self>, String> {
        let token = read_token(&path).map_err(|why| format!("--token-file: {why}"))?;
        let file = Arc::new(Self { path, token: watch::Sender::new(token) });
        let followed = file.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                followed.latest();
            }
        });
        Ok(file)
    }

    /// The token, and each that follows. While the file cannot be used, the last one stands.
    pub fn latest(&self) -> watch::Receiver<Token> {
        if let Ok(read) = read_token(&self.path) {
            self.token.send_if_modified(|token| std::mem::replace(token, read.clone()) != read);
        }
        self.token.subscribe()
    }
}
