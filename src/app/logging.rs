//! What a person reads while the proxy runs.

use std::fmt;

use tracing::{Event, Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

/// Only standin's own events are let through, at any level: its libraries' can hold headers.
pub fn init(level: LevelFilter, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let layer = tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .event_format(Plain)
        .with_writer(writer);
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("standin", level))
        .init();
}

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        out.write_str(if *event.metadata().level() == Level::ERROR {
            "standin: error: "
        } else {
            "standin: "
        })?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
