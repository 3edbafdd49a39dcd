//! Lends the dialer to a credential that mints tokens, so those calls are vetted like any other.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};

use crate::{credential::Minting, proxy::Proxy, stop::Stop, tenant::Generation, upstream::Upload};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 16 << 20;

pub fn minting(proxy: &Arc<Proxy>, generation: &Arc<Generation>, position: usize) -> Minting {
    let (proxy, generation, folder) =
        (proxy.clone(), generation.clone(), proxy.tenant.token_folder.clone());
    let post = move |request| {
        let (proxy, generation) = (proxy.clone(), generation.clone());
        let posted = async move {
            let reply =
                tokio::time::timeout(TIMEOUT, post(&proxy, &generation, position, request)).await;
            reply.map_err(|_| format!("no answer in {} s", TIMEOUT.as_secs()))?
        };
        Box::pin(posted) as _
    };
    Minting { post: Box::new(post), folder }
}

async fn post(
    proxy: &Proxy,
    generation: &Generation,
    position: usize,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, String> {
    let permit = generation.policy.permit_minting(position).ok_or("its URL has no valid host")?;
    let (head, body) = request.into_parts();
    let answered =
        generation.pool.send(&proxy.dialer, &permit, &head, Upload::fixed(body), false).await;
    let with_fix = |stop: Stop| match &stop {
        Stop::Refused(refusal) if let Some(fix) = &refusal.fix => {
            format!("{}; {fix}", refusal.message)
        }
        _ => stop.message().to_owned(),
    };
    let (head, body) = answered.map_err(with_fix)?.reply.into_parts();
    let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|error| error.to_string())?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
