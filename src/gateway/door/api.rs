//! The two calls that the gateway makes to the API server.

use std::{path::PathBuf, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use jsonwebtoken::{DecodingKey, jwk::JwkSet};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::DoorOptions;
use crate::{
    environment,
    source::read_token,
    terminal::Printable,
    upstream::{Peer, PeerUrl},
};

const OF_POD: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const KEYS: &str = "/openid/v1/jwks";
const TIMEOUT: Duration = Duration::from_secs(5);
/// After a failure, how long nothing is asked.
pub const PAUSE: Duration = Duration::from_secs(2);
const MAX_CALLS: usize = 16;
const MAX_ANSWER: usize = 1 << 20;

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub struct ApiServer {
    peer: Peer,
    token_file: PathBuf,
    calls: Semaphore,
    idle: Mutex<Vec<SendRequest<Full<Bytes>>>>,
    /// While it gives no answers: when to try it next.
    outage: Mutex<Option<Instant>>,
}

/// The API server gave no answer. The log says why.
pub struct Outage;

impl ApiServer {
    /// The one that the options name, or else that of the pod that the gateway is in.
    pub fn find(options: &DoorOptions) -> Result<Option<Self>, String> {
        let of_pod = |name| Some(PathBuf::from(OF_POD).join(name)).filter(|path| path.exists());
        let token_file = options.kube_token_file.clone().or_else(|| of_pod("token"));
        let (url, token_file) = match (options.kube_api.clone(), in_cluster(), token_file) {
            (Some(url), _, Some(file)) | (None, Some(url), Some(file)) => (url, file),
            (Some(_), _, None) => {
                return Err("--kube-api needs --kube-token-file, the gateway's own token".into());
            }
            (None, ..) => return Ok(None),
        };
        read_token(&token_file).map_err(|why| format!("--kube-token-file: {why}"))?;
        let ca = options.kube_ca.clone().or_else(|| of_pod("ca.crt"));
        let peer = Peer::new(url, ca, None).map_err(|error| format!("--kube-ca {error}"))?;
        let (idle, outage) = Default::default();
        Ok(Some(Self { peer, token_file, calls: Semaphore::new(MAX_CALLS), idle, outage }))
    }

    pub fn is_down(&self) -> bool {
        self.outage.lock().is_some()
    }

    /// Whether the token proves this user to this audience, or else why not.
    pub async fn review(
        &self,
        token: &str,
        user: &str,
        audience: &str,
    ) -> Result<Result<(), String>, Outage> {
        let _call = self.calls.acquire().await;
        // During an outage, one call at a time finds out whether it is over.
        match &mut *self.outage.lock() {
            Some(next) if Instant::now() < *next => return Err(Outage),
            Some(next) => *next = Instant::now() + TIMEOUT,
            None => {}
        }
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
            "spec": { "token": token, "audiences": [audience] },
        });
        let answer = self.call(Method::POST, REVIEWS, review.to_string().into()).await;
        let next = answer.is_err().then(|| Instant::now() + PAUSE);
        let was_down = std::mem::replace(&mut *self.outage.lock(), next).is_some();
        match &answer {
            Ok(_) if was_down => tracing::info!("the API server reviews tokens again"),
            Err(cause) if !was_down => tracing::error!(
                "the API server at {} reviews no tokens: {}. Known pods go on for --review-grace, and others wait",
                self.peer.authority,
                Printable(&cause.to_string())
            ),
            _ => {}
        }
        let status = &answer.map_err(|_| Outage)?["status"];
        // An authenticator that knows nothing of audiences passes a token and names none.
        let is_for_us =
            status["audiences"].as_array().is_some_and(|all| all.contains(&audience.into()));
        Ok(
            match status["authenticated"] == true && is_for_us && status["user"]["username"] == user
            {
                true => Ok(()),
                false => {
                    Err(status["error"].as_str().unwrap_or("it is not valid").replace(token, ""))
                }
            },
        )
    }

    /// The keys that sign service accounts' tokens, each with its id.
    pub async fn keys(&self) -> Option<Vec<(Option<String>, DecodingKey)>> {
        let answer = self.call(Method::GET, KEYS, Bytes::new()).await.ok()?;
        let keys = serde_json::from_value::<JwkSet>(answer).ok()?.keys.into_iter();
        let usable = keys
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)));
        Some(usable.collect())
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Value, Cause> {
        let own = read_token(&self.token_file)?;
        let mut bearer = HeaderValue::from_bytes(&[&b"Bearer "[..], &own[..]].concat())?;
        bearer.set_sensitive(true);
        let request = (Request::builder().method(method).uri(path))
            .header(header::HOST, self.peer.authority.to_string())
            .header(header::AUTHORIZATION, bearer)
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let answer = timeout(TIMEOUT, self.send(request)).await;
        match answer.map_err(|_| "it does not answer")?? {
            (status, body) if status.is_success() => Ok(serde_json::from_slice(&body)?),
            (StatusCode::UNAUTHORIZED, _) => Err("it refuses the gateway's own token: check --kube-token-file".into()),
            (StatusCode::FORBIDDEN, _) => {
                Err("the gateway may not ask: bind its account to the cluster role system:auth-delegator".into())
            }
            (status, _) => Err(format!("it answered {status}").into()),
        }
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Cause> {
        let kept = self.idle.lock().pop();
        // A kept connection may have been closed, and neither call changes anything.
        if let Some(kept) = kept
            && let Ok(answer) = self.send_on(kept, request.clone()).await
        {
            return Ok(answer);
        }
        let (sender, connection) =
            http1::handshake(TokioIo::new(self.peer.connect().await?)).await?;
        tokio::spawn(connection);
        self.send_on(sender, request).await
    }

    async fn send_on(
        &self,
        mut sender: SendRequest<Full<Bytes>>,
        request: Request<Full<Bytes>>,
    ) -> Result<(StatusCode, Bytes), Cause> {
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        self.idle.lock().push(sender);
        Ok((head.status, body))
    }
}

fn in_cluster() -> Option<PeerUrl> {
    let host = environment::var("KUBERNETES_SERVICE_HOST")?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    PeerUrl::parse(&format!("https://{host}:{}", environment::var("KUBERNETES_SERVICE_PORT")?)).ok()
}
