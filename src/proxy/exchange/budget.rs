//! Ties a call's count to the budget that admitted it.

use super::Exchange;
use crate::{
    http::pipeline::{self, Pipeline},
    inspect::llm::usage_chunk::{self, Remover},
    upstream::Upload,
    usage::Meter,
};

impl Exchange<'_> {
    /// It comes before the last check of the request, so that what is signed is what is sent.
    pub(super) fn ask_for_usage(&mut self) {
        let Some(call) = self.case.findings.call() else { return };
        if let Some(body) = usage_chunk::request_it(call, &mut self.request.head.headers) {
            self.case.body.declared = Some(body.len() as u64);
            (self.upload, self.has_asked_for_usage) = (Upload::fixed(body), true);
        }
    }

    pub(super) fn hide_usage(&self, stages: Pipeline) -> Pipeline {
        stages.then(self.has_asked_for_usage.then(Remover::default))
    }

    /// The meter keeps the ticket, so the call's share is held for as long as its reply lasts.
    pub(super) fn charge_by(&mut self, meter: Option<&mut Meter>) {
        let (Some(meter), Some(call)) = (meter, self.case.findings.call()) else { return };
        let Some(ticket) = self.case.ticket.take() else { return };
        meter.expect(call.size.asked(call.models.first().cloned()));
        meter.on_usage(move |usage| ticket.charge(usage));
        pipeline::ask_for_scannable(&mut self.request.head.headers);
    }
}
