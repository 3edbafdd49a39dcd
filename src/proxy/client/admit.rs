//! Answers CONNECT: the connection is to be opened, to pass as a tunnel, or neither.

use http::{Method, Request, Response, StatusCode};
use hyper::{body::Incoming, ext::ReasonPhrase};

use crate::{
    policy::{Admission, Authority, Refusal},
    proxy::{Proxy, exchange::Reply, relay::Relay},
    report::AuditEntry,
    stop::{Failure, Stop},
    tenant::authorize::{Case, Halt, UnderWay},
    upstream::{Switched, Upload},
};

pub const HTTPS: u16 = 443;

pub enum Next {
    /// With the refusal that every request inside will get, if so.
    Open(Authority, Option<Box<Refusal>>),
    Tunnel(Box<Relay>),
    Relay(Box<Relay>),
}

pub async fn answer(proxy: &Proxy, request: Request<Incoming>) -> (Response<Reply>, Option<Next>) {
    let uri = request.uri();
    let typed = uri
        .authority()
        .filter(|_| uri.scheme().is_none())
        .map_or("", |authority| authority.as_str());
    let admitted = match Authority::parse(typed, None) {
        Ok(target) => admit(proxy, target).await,
        Err(error) => Err((
            Failure::BadRequest.because(format!("CONNECT takes host:port, and {error}")),
            AuditEntry::new(proxy.reporter(), Some((request.method(), uri))),
        )),
    };
    match admitted {
        Ok(next) => {
            let mut reply = Response::new(Reply::empty());
            reply.extensions_mut().insert(ReasonPhrase::from_static(b"Connection Established"));
            (reply, Some(next))
        }
        Err((stop, entry)) => (Reply::stopped(&stop, entry), None),
    }
}

pub async fn admit(proxy: &Proxy, target: Authority) -> Result<Next, (Stop, Box<AuditEntry>)> {
    let admission = proxy.tenant.generation().policy.admit(&target);
    match admission {
        Admission::Open => Ok(Next::Open(target, None)),
        // Clients hide a refused CONNECT and agents retry it for minutes, so say it inside TLS.
        // A persona's clients may not trust our CA.
        Admission::Refuse(refusal) if target.port == HTTPS && proxy.persona.is_none() => {
            Ok(Next::Open(target, Some(refusal.into())))
        }
        Admission::Refuse(refusal) => {
            Err((refusal.into(), AuditEntry::tunnel(proxy.reporter(), &target)))
        }
        Admission::Tunnel => {
            let mut entry = AuditEntry::tunnel(proxy.reporter(), &target);
            match dial_tunnel(proxy, target, &mut entry).await {
                Ok((upstream, under_way)) => {
                    Ok(Next::Tunnel(Box::new(Relay { upstream, meter: None, entry, under_way })))
                }
                Err(stop) => Err((stop, entry)),
            }
        }
    }
}

async fn dial_tunnel(
    proxy: &Proxy,
    target: Authority,
    entry: &mut AuditEntry,
) -> Result<(Switched, Box<UnderWay>), Stop> {
    let no_body = &mut Upload::default();
    let mut case = Case::new(target, no_body);
    loop {
        let generation = proxy.tenant.generation();
        let authorized = match proxy.tenant.authorize(&generation, &mut case, None) {
            Ok(authorized) => authorized,
            Err(Halt::Stop(stop)) => return Err(stop),
            Err(Halt::Wait(need)) => {
                proxy.tenant.wait_for(need, &mut case, None, no_body).await?;
                continue;
            }
        };
        entry.rule = authorized.permit.rule().cloned();
        let (upstream, address) = proxy.dialer.dial(&authorized.permit, &[]).await?;
        entry.allowed(StatusCode::OK);
        if let Some(persona) = &proxy.persona {
            persona.allowed(&Method::CONNECT, &case.target, address);
        }
        let mut under_way = UnderWay::new(&authorized, &case, None);
        under_way.address = address;
        return Ok((Switched::Left(upstream), under_way));
    }
}
