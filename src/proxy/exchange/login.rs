//! Carries a client's call of a token endpoint. Neither the call nor its reply streams.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT},
    request::Parts,
};

use super::mint;
use crate::{
    credential::login::{Begun, TokenCall, Withheld},
    proxy::Proxy,
    stop::{Failure, Stop},
    tenant::Generation,
};

/// In a task of its own: once a refresh token is spent, its successor must be kept, whether or not
/// the client waits.
pub async fn call(
    proxy: &Arc<Proxy>,
    generation: &Arc<Generation>,
    call: TokenCall,
    mut head: Parts,
    body: Bytes,
) -> Result<Response<Bytes>, Stop> {
    let (proxy, generation, position) = (proxy.clone(), generation.clone(), call.position);
    let carried = tokio::spawn(async move {
        let (body, turn) = match call.begin(body).await? {
            Begun::Answered(reply) => return Ok(reply),
            Begun::Send(body, turn) => (body, turn),
        };
        head.headers.remove(EXPECT);
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let request = Request::from_parts(head, body);
        let reply = mint::post(&proxy, &generation, position, request).await?;
        let status = reply.status();
        turn.finish(reply).await.map_err(|withheld| match withheld {
            Withheld::Refused(refusal) => refusal.into(),
            Withheld::Unreadable(why) => Failure::UnscannableReply.because(format!(
                "the token endpoint's reply ({status}) {why}, so it could hold a real token"
            )),
        })
    });
    carried.await.map_err(|error| Failure::Upstream.because(error))?
}
