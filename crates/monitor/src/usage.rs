//! The usage file: how each instance ended and what it used, as one JSON document.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use difc_core::run::InstanceId;
use difc_policy::{Analysis, ascii_json};
use serde::Serialize;
use serde_json::json;

use crate::audit::guard;
use crate::error::Error;
use crate::observer::{MessageSink, Observer};
use crate::plan::Plan;
use crate::service::Limit;
use crate::supervise::{Event, Offence};

/// Keys may be added without a change of this version.
const VERSION: u32 = 1;
/// A service may be restarted for years. The earliest instances make way.
const MOST_INSTANCES: usize = 100_000;

#[derive(Debug)]
pub(crate) struct UsageFile {
    file: File,
    path: PathBuf,
    instances: BTreeMap<InstanceId, Record>,
    omitted: u64,
}

#[derive(Debug, Default, Serialize)]
struct Record {
    domain: String,
    instance: u64,
    code: Option<i32>,
    signal: Option<i32>,
    limit: Option<String>,
    wall_ms: Option<u64>,
    cpu_ms: Option<u64>,
    peak_memory_bytes: Option<u64>,
}

fn millis(time: Duration) -> Option<u64> {
    time.as_millis().try_into().ok()
}

impl UsageFile {
    /// Empties the file, so that a run that is killed leaves no earlier run's figures.
    pub(crate) fn open(path: &Path, analysis: &Analysis) -> Result<Self, Error> {
        let file = guard::open(path, "the usage file", analysis)?;
        file.set_len(0)
            .map_err(|error| Error::cannot(format!("empty `{}`", path.display()), error))?;
        Ok(Self {
            file,
            path: path.into(),
            instances: BTreeMap::new(),
            omitted: 0,
        })
    }

    fn write(&mut self, error: Option<String>) -> Result<(), Error> {
        let instances = Vec::from_iter(self.instances.values());
        let document = json!({ "version": VERSION, "instances": instances, "omitted": self.omitted, "error": error });
        let text = ascii_json(&format!("{document:#}")) + "\n";
        let written = self.file.write_all(text.as_bytes());
        written.map_err(|error| Error::cannot(format!("write `{}`", self.path.display()), error))
    }
}

impl Observer for UsageFile {
    fn see(&mut self, event: &Event, plans: &[Plan], _: MessageSink<'_>) -> Result<(), Error> {
        let (Event::Started(who)
        | Event::Exited(who, _)
        | Event::Used(who, _)
        | Event::OutputCut(who)) = event
        else {
            return Ok(());
        };
        if let Event::Started(_) = event {
            let record = Record {
                domain: plans[who.domain].name.value.clone(),
                instance: who.instance.0,
                ..Record::default()
            };
            self.instances.insert(who.instance, record);
            if self.instances.len() > MOST_INSTANCES {
                self.instances.pop_first();
                self.omitted += 1;
            }
        }
        let Some(record) = self.instances.get_mut(&who.instance) else {
            return Ok(());
        };
        match event {
            Event::Exited(_, exit) => {
                (record.code, record.signal, record.wall_ms) =
                    (exit.status.code(), exit.status.signal(), millis(exit.age));
                if let Some(Offence::Exceeded(limit)) = exit.offence {
                    record.limit = Some(limit.to_string());
                }
            }
            Event::Used(_, usage) => {
                (record.cpu_ms, record.peak_memory_bytes) = (millis(usage.cpu), usage.peak_bytes)
            }
            Event::OutputCut(_) => _ = record.limit.get_or_insert(Limit::FileSize.to_string()),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, _: ExitStatus, _: MessageSink<'_>) -> Result<(), Error> {
        self.write(None)
    }

    fn fail(&mut self, error: &Error) {
        let _ = self.write(Some(error.summary()));
    }
}
