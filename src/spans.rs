//! The program's own `tracing` spans in the launcher's timeline.

use crate::Endpoint;
use mpi_core::insight::{is_tracing, record_span};
use std::time::Instant;
use tracing_core::Subscriber;
use tracing_core::span::{Attributes, Id};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// A layer that puts spans in the timeline of `mpi-launch --trace`, each from its making to its closing.
/// Without that option it does nothing.
///
/// ```no_run
/// use tracing_subscriber::prelude::*;
///
/// #[async_mpi::main]
/// async fn main(world: async_mpi::Comm) {
///     let subscriber = tracing_subscriber::registry().with(async_mpi::trace_layer(&world));
///     tracing::subscriber::set_global_default(subscriber).unwrap();
///     tracing::info_span!("solve").in_scope(|| { /* ... */ });
/// }
/// ```
pub fn trace_layer<S: Subscriber + for<'a> LookupSpan<'a>>(world: &Endpoint) -> impl Layer<S> + use<S> {
    is_tracing(world).then(|| Spans(world.clone()))
}

struct Spans(Endpoint);

struct Began(Instant);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        context.span(id).map(|span| span.extensions_mut().replace(Began(Instant::now())));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.span(&id)
            && let Some(&Began(began)) = span.extensions().get()
        {
            let about = span.metadata();
            record_span(
                &self.0,
                about.name(),
                (about.file().unwrap_or(about.target()), about.line().unwrap_or(0)),
                began,
            );
        }
    }
}
