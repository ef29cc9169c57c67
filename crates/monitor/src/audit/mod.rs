//! The audit log: the supervisor's events as JSON Lines.

pub(crate) mod guard;
mod rate_limit;
mod writer;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use difc_policy::{Analysis, ascii_json};
use serde_json::{Value, json};

use self::rate_limit::{Allowance, RateLimit};
use self::writer::Writer;
use crate::error::Error;
use crate::observer::{MessageSink, Observer};
use crate::plan::Plan;
use crate::supervise::Event;

/// Keys and events may be added without a change of this version.
const VERSION: u32 = 1;

#[derive(Debug)]
pub(crate) struct Audit {
    writer: Writer,
    path: PathBuf,
    rate_limit: RateLimit,
}

impl Audit {
    /// Opens the log for appending, if no domain can reach it, and records the start of a run.
    pub(crate) fn begin(
        path: &Path,
        analysis: &Analysis,
        describe: &dyn Fn(&mut Value),
        traced: bool,
    ) -> Result<Self, Error> {
        let writer = Writer::start(guard::open(path, "the audit log", analysis)?);
        let audit = Self {
            writer: writer.map_err(|error| Error::cannot("start a thread", error))?,
            path: path.into(),
            rate_limit: RateLimit::new(Instant::now()),
        };
        let policy = analysis
            .layout()
            .policy_file
            .as_deref()
            .map(Path::to_string_lossy);
        let user = nix::unistd::geteuid().as_raw();
        let mut record = json!({ "policy": policy, "uid": user, "traced": traced });
        describe(&mut record);
        audit.write("run", record);
        // Nothing runs yet, so this may wait.
        audit.flush(Duration::MAX)?;
        Ok(audit)
    }

    fn write(&self, event: &str, record: Value) {
        self.writer.append(Self::line(event, record));
    }

    fn line(event: &str, mut record: Value) -> String {
        record["version"] = VERSION.into();
        record["time"] = humantime::format_rfc3339_millis(SystemTime::now())
            .to_string()
            .into();
        record["run"] = std::process::id().into();
        record["event"] = event.into();
        ascii_json(&record.to_string()) + "\n"
    }

    fn check(&self) -> Result<(), Error> {
        let failed = |error| Error::cannot(format!("write `{}`", self.path.display()), error);
        self.writer.take_failure().map(failed).map_or(Ok(()), Err)
    }
}

fn message(error: &Error) -> Option<&str> {
    error
        .diagnostics()
        .first()
        .map(|problem| problem.message.as_str())
}

fn ending(status: ExitStatus) -> Value {
    json!({ "code": status.code(), "signal": status.signal() })
}

impl Observer for Audit {
    fn see(&mut self, event: &Event, plans: &[Plan], _: MessageSink<'_>) -> Result<(), Error> {
        let micros = |time: libc::timeval| time.tv_sec * 1_000_000 + time.tv_usec;
        let (name, who, record) = match event {
            Event::Started(who) => {
                let program = plans[who.domain].program.to_string_lossy();
                ("launch", who, json!({ "program": program }))
            }
            Event::Exited(who, exit) => {
                let mut record = ending(exit.status);
                record["offence"] = exit.offence.map(|offence| offence.to_string()).into();
                ("exit", who, record)
            }
            Event::Used(who, usage) => {
                let usage = usage.kernel;
                let record = json!({
                    "user_us": micros(usage.ru_utime),
                    "system_us": micros(usage.ru_stime),
                    "peak_memory_bytes": usage.ru_maxrss * 1024,
                    "disk_read_bytes": usage.ru_inblock * 512,
                    "disk_written_bytes": usage.ru_oublock * 512,
                });
                ("usage", who, record)
            }
            Event::Decided(who, decision) => {
                let (action, target) = decision.act.parts();
                let mut record = decided(action, &target, decision.allowed);
                record["probe"] = decision.probe.into();
                record["remedy"] = decision.remedy.clone().into();
                if let Some(reason) = &decision.reason {
                    record["reason"] = reason.clone().into();
                }
                ("decision", who, record)
            }
            Event::Authentication(who, attempt) => {
                let mut record = decided("authenticate", &attempt.entry, attempt.refusal.is_none());
                record["user"] = attempt.user.clone().into();
                record["reason"] = attempt.refusal.clone().into();
                ("decision", who, record)
            }
            Event::Ready(who) => ("ready", who, json!({})),
            Event::LeftBehind(who) => ("left_behind", who, json!({})),
            Event::Reached(who, limit) => ("limit", who, json!({ "limit": limit.to_string() })),
            Event::OutputCut(who) => ("limit", who, json!({ "limit": "file_size" })),
            Event::Violation(who, violation) => (
                "violation",
                who,
                json!({ "message": violation.to_string() }),
            ),
            Event::Outdated(who, warning) => ("outdated", who, json!({ "message": warning })),
            Event::Reverified(who, hash, program) => (
                "reverified",
                who,
                json!({ "spec_hash": **hash, "program": program.to_string_lossy() }),
            ),
            Event::NotReplaced(who, error) => {
                ("not_replaced", who, json!({ "message": message(error) }))
            }
            Event::Gone(who) => {
                self.rate_limit.forget(*who);
                return Ok(());
            }
            Event::Serving(_)
            | Event::Printed(..)
            | Event::Stranded(..)
            | Event::Stopped(_)
            | Event::Retired(..)
            | Event::Failed(_) => return Ok(()),
            Event::Readable => return self.check(),
        };
        let line_of = |name: &str, mut record: Value| {
            record["domain"] = plans[who.domain].name.value.clone().into();
            record["instance"] = who.instance.0.into();
            Self::line(name, record)
        };
        let line = line_of(name, record);
        match self.rate_limit.spend(event, line.len(), Instant::now()) {
            Allowance::Record => self.writer.append(line),
            Allowance::Overflow { allowed } => {
                let mut record = decided("overflow", "", allowed);
                (record["probe"], record["remedy"]) = (false.into(), Value::Null);
                self.writer.append(line_of("decision", record));
            }
            Allowance::Omit => {}
        }
        Ok(())
    }

    fn end(&mut self, status: ExitStatus, _: MessageSink<'_>) -> Result<(), Error> {
        self.write("end", ending(status));
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        self.write("end", json!({ "error": message(error) }));
    }

    fn bell(&self) -> Option<BorrowedFd<'_>> {
        Some(self.writer.as_fd())
    }

    fn flush(&self, timeout: Duration) -> Result<bool, Error> {
        let is_flushed = self.writer.flush(timeout);
        self.check().map(|()| is_flushed)
    }
}

fn decided(action: &str, target: &str, allowed: bool) -> Value {
    json!({ "action": action, "target": target, "allowed": allowed })
}
