//! Passes events to `tracing` on a thread of its own, since a subscriber may wait for its output.

use std::sync::Arc;
use std::thread::JoinHandle;

use tracing::Dispatch;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;

use super::{Event, EventKind};
use crate::spool::Spool;
use crate::supervise::DELIVERY;
use difc_sandbox::background;

#[derive(Debug)]
pub(super) enum Record {
    Event(Event),
    /// An error that is part of no event.
    Failure(String),
}

#[derive(Debug)]
pub(super) struct Logger {
    records: Arc<Spool<Record>>,
    subscriber: Dispatch,
    thread: Option<JoinHandle<()>>,
}

impl Logger {
    /// For whichever subscriber this thread has, or else the global one.
    pub(super) fn new() -> Self {
        Self {
            records: Arc::default(),
            subscriber: tracing::dispatcher::get_default(Clone::clone),
            thread: None,
        }
    }

    pub(super) fn log(&mut self, record: impl FnOnce() -> Record) {
        if LevelFilter::current() == LevelFilter::OFF {
            return;
        }
        self.records.push(record());
        if self.thread.is_none() {
            let (records, subscriber) = (Arc::clone(&self.records), self.subscriber.clone());
            let drain = move || {
                let is_own = !subscriber.is::<NoSubscriber>();
                let _default = is_own.then(|| tracing::dispatcher::set_default(&subscriber));
                records.drain(write);
            };
            self.thread = background::spawn("difc-tracing", None, drain).ok();
        }
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        let thread = self.thread.take().filter(|_| self.records.flush(DELIVERY));
        self.records.close();
        let _ = thread.map(JoinHandle::join);
    }
}

fn write(record: Result<Record, usize>) {
    let event = match record {
        Ok(Record::Event(event)) => event,
        Ok(Record::Failure(error)) => {
            return tracing::error!(%error, "the monitor failed at part of its work");
        }
        Err(lost) => return tracing::warn!(lost, "events were lost while the subscriber was busy"),
    };
    let (domain, instance) = (event.domain.as_str(), event.instance);
    let is_routine = match &event.kind {
        EventKind::Started | EventKind::Ready | EventKind::Serving | EventKind::Restored => true,
        EventKind::Decided(decision) => decision.allowed,
        EventKind::Printed(line) => {
            let params = Vec::from_iter(
                line.params
                    .iter()
                    .map(|(name, value)| format!("{name}={value}")),
            )
            .join(" ");
            let (params, dropped) = (
                (!params.is_empty()).then_some(params),
                (line.dropped > 0).then_some(line.dropped),
            );
            return tracing::info!(target: "difc_monitor::output", domain, instance, params, stream = line.stream, dropped, "{}", line.text);
        }
        EventKind::Ended { status, .. } => status.success(),
        EventKind::Authentication(record) if record.refusal.is_none() => {
            return tracing::info!(domain, instance, "{event}");
        }
        _ => false,
    };
    match is_routine {
        true => tracing::debug!(domain, instance, "{event}"),
        false => tracing::warn!(domain, instance, "{event}"),
    }
}
