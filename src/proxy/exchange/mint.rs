//! Lends the dialer to a credential that mints tokens, so those calls are vetted like any other.

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use crate::{
    credential::Minting,
    http::pipeline::{Pipeline, Stage},
    proxy::Proxy,
    stop::{Failure, Stop},
    tenant::Generation,
    upstream::Upload,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 16 << 20;

pub fn minting(proxy: &Arc<Proxy>, generation: &Arc<Generation>, position: usize) -> Minting {
    let (proxy, generation, folder) =
        (proxy.clone(), generation.clone(), proxy.tenant.token_folder.clone());
    let with_fix = |stop: Stop| match &stop {
        Stop::Refused(refusal) if let Some(fix) = &refusal.fix => {
            format!("{}; {fix}", refusal.message)
        }
        _ => stop.message().to_owned(),
    };
    let post = move |request| {
        let (proxy, generation) = (proxy.clone(), generation.clone());
        Box::pin(
            async move { post(&proxy, &generation, position, request).await.map_err(with_fix) },
        ) as _
    };
    Minting { post: Box::new(post), folder }
}

/// Calls the credential's token endpoint, and gives the whole reply, decoded.
pub async fn post(
    proxy: &Proxy,
    generation: &Generation,
    position: usize,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, Stop> {
    let permit = generation.policy.permit_minting(position);
    let permit = permit.ok_or_else(|| Failure::Upstream.because("its URL has no valid host"))?;
    let (head, body) = request.into_parts();
    let exchange = async {
        let sent = generation.pool.send(&proxy.dialer, &permit, &head, Upload::fixed(body), false);
        let gathered = Gathered::default();
        let reply = Pipeline::default().then(Some(gathered.clone())).run(sent.await?.reply).await;
        let (head, body) =
            reply.map_err(|why| Failure::UnscannableReply.because(why))?.into_parts();
        body.collect().await.map_err(|error| Failure::Upstream.because(error))?;
        let body = std::mem::take(&mut *gathered.0.lock());
        Ok(Response::from_parts(head, body.into()))
    };
    let late = |_| Failure::Upstream.because(format!("no answer in {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, exchange).await.map_err(late)?
}

/// Takes a body out of the pipeline, which decodes it, and passes nothing on.
#[derive(Clone, Default)]
struct Gathered(Arc<Mutex<Vec<u8>>>);

impl Stage for Gathered {
    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        let mut body = self.0.lock();
        if body.len() + piece.len() > MAX_REPLY {
            return Err(io::Error::other("the reply is over 16 MiB"));
        }
        body.extend_from_slice(&piece);
        Ok(Bytes::new())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }
}
