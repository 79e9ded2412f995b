//! The `tracing` feature, as a subscriber sees it.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tevring::Backend;
use tevring::time::sleep;
use tevring_testkit::Setup;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::with_default;
use tracing::{Event, Metadata, Subscriber};

use crate::support::transport::{Transport, Unix, assert_echoes, echo};
use crate::support::{ms, run};

tests! {
    on_every_setup: [each_handler_and_wait_has_a_span, falling_back_is_one_event_with_its_cause],
}

#[derive(Default)]
struct Seen {
    spans: Vec<String>,
    open: Vec<usize>,
    /// Each event, after the spans that it was in.
    events: Vec<String>,
}

struct Recorder(Mutex<Seen>);

fn describe(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |_, value| text.push_str(&format!(" {value:?}"))
}

impl Subscriber for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut text = span.metadata().name().to_owned();
        span.record(&mut describe(&mut text));
        let spans = &mut self.0.lock().unwrap().spans;
        spans.push(text);
        Id::from_u64(spans.len() as u64)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, event: &Event<'_>) {
        let seen = &mut *self.0.lock().unwrap();
        let mut text: String = seen.open.iter().map(|&id| format!("{}:", seen.spans[id])).collect();
        event.record(&mut describe(&mut text));
        seen.events.push(text);
    }

    fn enter(&self, span: &Id) {
        self.0.lock().unwrap().open.push(span.into_u64() as usize - 1);
    }

    fn exit(&self, _: &Id) {
        self.0.lock().unwrap().open.pop();
    }
}

fn record(body: impl FnOnce()) -> Seen {
    let recorder = Arc::new(Recorder(Mutex::default()));
    with_default(recorder.clone(), body);
    let seen = std::mem::take(&mut *recorder.0.lock().unwrap());
    assert!(seen.open.is_empty(), "a span was left open");
    seen
}

fn each_handler_and_wait_has_a_span(setup: &Setup) {
    let ctx = setup.context();
    ctx.fallback_reason();
    let seen = record(|| {
        ctx.immediate(|_| tracing::info!("first")).detach();
        drop(ctx.spawn(async {
            sleep(ms(2)).await;
            tracing::info!("second");
        }));
        ctx.run().unwrap();
        ctx.block_on(async { tracing::info!("third") }).unwrap();
    });
    assert_eq!(
        seen.events,
        ["handler Immediate: first", "handler Task: second", "block_on: third"]
    );
    let count = |name| seen.spans.iter().filter(|span| span.starts_with(name)).count() as u64;
    assert_eq!((count("handler"), count("wait")), (ctx.counters().handlers, ctx.counters().waits));
}

fn falling_back_is_one_event_with_its_cause(setup: &Setup) {
    let mut reason = None;
    let seen = record(|| {
        let ctx = setup.context();
        run(&ctx, async {
            let (near, far) = Unix::connected();
            drop(tevring::task::spawn(echo(far)));
            assert_echoes(&near).await;
            Ok(())
        });
        reason = ctx.fallback_reason().filter(|_| setup.backend() == Backend::Auto);
    });
    assert!(reason.is_some() || !setup.ring_refused());
    assert_eq!(seen.events.len(), usize::from(reason.is_some()), "{:?}", seen.events);
    if let Some(reason) = reason {
        assert!(seen.events[0].contains(&reason.to_string()), "{:?}", seen.events);
    }
}
