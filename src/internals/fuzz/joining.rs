//! Targets for what the gateway reads of a client that it does not know yet, and of `join`.

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};

use crate::{
    gateway::door::account::AccountToken,
    http::{carriage, opening},
};

/// A head is read the same whatever follows it, and an account in its token has a plain name.
pub fn client_opening(input: &[u8]) -> bool {
    let Some(Ok(opening)) = opening::read(input) else { return false };
    let head = &input[..opening.length];
    assert_eq!(opening::read(head).and_then(Result::ok).as_ref(), Some(&opening));
    assert!(opening::read(&head[..head.len() - 1]).is_none());
    let Some(token) = opening.authorization.as_ref().and_then(opening::token) else { return false };
    let Some(AccountToken { account, user, .. }) = AccountToken::read(&token) else { return false };
    assert!(account.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-./".contains(&byte)));
    assert_eq!(user, format!("system:serviceaccount:{}", account.replacen('/', ":", 1)));
    true
}

/// Frames give only bytes that were sent, in their order, and nothing after an error.
pub fn join_frames(input: &[u8]) -> bool {
    let (data, mut arrived) = mpsc::channel(input.len() + 1);
    let (tokens, latest) = watch::channel(carriage::Token::default());
    carriage::sort(input, data, tokens).now_or_never().expect("the channel has room");
    assert!(latest.borrow().len() <= carriage::MAX_TOKEN);
    let mut sent = input.iter();
    while let Ok(piece) = arrived.try_recv() {
        let Ok(piece) = piece else {
            assert!(arrived.is_empty());
            return false;
        };
        assert!(!piece.is_empty() && piece.iter().all(|byte| sent.any(|it| it == byte)));
    }
    true
}
