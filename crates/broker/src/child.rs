//! The part of an instance that a guest has spawned: its parent, its cost and its result.

use std::io::{self, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, OnceLock};

use difc_core::paths::Params;
use difc_core::run::InstanceId;
use difc_guest_sys::bell::{self, Listener, Ringer};
use difc_guest_sys::run::Reply;
use difc_guest_sys::wire;
use difc_sandbox::background;
use difc_sandbox::deferred_close::Memory;

use crate::answer::{Granted, Refusal, plain_run};
use crate::capture;
use crate::findings::Ending;
use crate::later::{Asker, ProcessId};
use crate::rights::Requester;

#[derive(Debug)]
pub(crate) struct Child {
    /// Absent once nobody is left to join it.
    pub parent: Option<InstanceId>,
    /// The process of its parent that spawned it.
    pub spawner: ProcessId,
    /// Whose quota it counts against, and with how many bytes.
    pub charged: (Requester, usize),
    /// The domain and slot of its eldest ancestor that no guest spawned.
    pub root: (Requester, usize),
    /// Whether its parent waits for its end.
    pub is_awaited: bool,
    pub ending: Option<Ending>,
    /// In a keyed pool, its key. It then has no result.
    pub key: Option<Params>,
    result: Option<Arc<Printed>>,
}

#[derive(Debug)]
struct Printed {
    bell: Ringer,
    /// The file and the length of the standard output in it, or `None` if there was too much.
    output: OnceLock<io::Result<Option<(Memory, usize)>>>,
}

impl Child {
    pub(crate) fn new(
        parent: Asker,
        charged: (Requester, usize),
        root: (Requester, usize),
        key: Option<Params>,
    ) -> Self {
        Self {
            parent: Some(parent.id),
            spawner: parent.process,
            charged,
            root,
            is_awaited: false,
            ending: None,
            key,
            result: None,
        }
    }

    /// Begins to collect what it will print into `pipes`. The listener tells its parent when to ask.
    pub(crate) fn collect(
        &mut self,
        pipes: [PipeReader; 2],
        max_output: usize,
    ) -> io::Result<Listener> {
        let (bell, listener) = bell::pair()?;
        let result = self.result.insert(Arc::new(Printed {
            bell,
            output: OnceLock::new(),
        }));
        collect(pipes, max_output, Arc::clone(result)).map(|()| listener)
    }

    pub(crate) fn wake_parent(&self) {
        self.result.iter().for_each(|result| result.bell.ring());
    }

    /// What its parent is told, or `None` if that has to wait.
    pub(crate) fn result(&self, name: &str, is_gone: bool) -> Option<Granted> {
        let exceeded = |what: &str| plain_run(Reply::Exceeded(format!("`{name}` {what}")));
        Some(
            match (
                self.result.as_ref()?.output.get(),
                self.ending.as_ref().filter(|_| is_gone),
            ) {
                (Some(Ok(None)), _) => exceeded("printed too much"),
                (Some(Err(error)), _) => Err(Refusal::Os(error.kind().into())),
                (_, Some(Ending::Exceeded(what))) => exceeded(what),
                (Some(Ok(Some((file, stdout)))), Some(Ending::Status(status))) => {
                    let reply = wire::Reply::Run(Reply::Joined {
                        status: status.into_raw(),
                        stdout: *stdout,
                    });
                    file.try_clone()
                        .map(|file| (reply, vec![file.into()]))
                        .map_err(Refusal::Os)
                }
                _ => return None,
            },
        )
    }
}

/// Collects on a thread, since a guest can make a pipe block whatever its flags.
fn collect(pipes: [PipeReader; 2], limit: usize, result: Arc<Printed>) -> io::Result<()> {
    let collect = move || {
        let keep = |[stdout, stderr]: [Vec<u8>; 2]| {
            Ok((
                Memory::new(capture::file_of(&[&stdout, &stderr])?),
                stdout.len(),
            ))
        };
        let printed = capture::collect(&pipes, limit);
        let _ = result
            .output
            .set(printed.and_then(|outputs| outputs.map(keep).transpose()));
        result.bell.ring();
    };
    background::spawn("difc-collect", Some(128 << 10), collect).map(drop)
}
