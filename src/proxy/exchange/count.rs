//! Has the tokens of a model call counted. A request under no `llm` entry gets no meter.

use http::Method;

use crate::{
    inspect::Request,
    report::AuditEntry,
    stop::{Failure, Stop},
    tenant::authorize::Authorized,
    usage::Meter,
};

/// Only a POST runs a model. A GET can fetch an old reply, with the usage that was counted then.
pub fn meter(
    Authorized { generation, permit, .. }: &Authorized<'_>,
    request: &Request,
    entry: &AuditEntry,
) -> Option<Box<Meter>> {
    permit.counted_as()?;
    (request.head.method == Method::POST || request.is_websocket).then(|| {
        let (host, path) = (permit.target().host.as_str(), request.head.uri.path());
        let (prices, up) = (generation.policy.spec().prices.clone(), entry.up.clone());
        Box::new(Meter::new(host, path, prices, move || up.total()))
    })
}

/// Call it after the swap, which may have minted a secret.
pub fn sending(meter: Option<&mut Meter>, authorized: &Authorized<'_>, entry: &mut AuditEntry) {
    let (Some(meter), Authorized { generation, permit, .. }) = (meter, authorized) else { return };
    // Of two keys for one provider, the one that the request carries.
    let Some(service) = entry.services.first().or(permit.counted_as()).cloned() else { return };
    let (tab, mask) = (entry.open_tab(service), generation.vault.mask(permit));
    meter.on_usage(move |usage| {
        // The meter reads the reply before the mask does, and an origin may echo a secret anywhere.
        let is_secret = |name: &str| mask.as_ref().is_some_and(|mask| mask.finds_secret(name));
        tab.add(usage, usage.model.as_deref().filter(|name| !is_secret(name)));
    });
    meter.sending();
}

pub fn unanswered(meter: Option<&mut Meter>, stop: &Stop) {
    if let Some(meter) = meter {
        meter.unanswered(matches!(stop, Stop::Failed(Failure::Upstream, _)));
    }
}
