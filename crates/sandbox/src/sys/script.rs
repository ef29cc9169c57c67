//! Writes a [script](difc_keeper::view) for a view, and takes over the descriptors that it opens.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use difc_keeper::view;
pub(crate) use difc_keeper::view::{Op, Slot, Text};
use nix::errno::Errno;
use nix::sys::wait::WaitStatus;

use super::shared_vm;

#[derive(Debug, Default)]
pub(crate) struct Script {
    ops: Vec<Op>,
    text: Vec<u8>,
    slots: Vec<Cell<Option<RawFd>>>,
    /// The step that failed last.
    failed: Cell<Option<(Op, Errno)>>,
}

impl Script {
    pub(crate) fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Leaves only these rights in its Landlock rules.
    pub(crate) fn limit_rights(&mut self, known: u64) {
        for op in &mut self.ops {
            if let Op::Allow { rights, .. } = op {
                *rights &= known;
            }
        }
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Text {
        self.text.extend(bytes);
        Text {
            start: self.text.len() - bytes.len(),
            length: bytes.len(),
        }
    }

    pub(crate) fn text(&mut self, string: impl AsRef<OsStr>) -> Text {
        self.bytes(&[string.as_ref().as_encoded_bytes(), &[0]].concat())
    }

    pub(crate) fn read(&self, text: Text) -> String {
        String::from_utf8_lossy(&self.text[text.start..text.start + text.length - 1]).into_owned()
    }

    /// Adds a step that opens a descriptor.
    pub(crate) fn push_opening(&mut self, op: impl FnOnce(Slot) -> Op) -> Slot {
        self.ops.push(op(self.slots.len()));
        self.slots.push(Cell::new(None));
        self.slots.len() - 1
    }

    pub(crate) fn take(&self, slot: Slot) -> Option<OwnedFd> {
        // SAFETY: the script opened it in our table, and nothing else owns it.
        self.slots[slot]
            .take()
            .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
    }

    pub(crate) fn failed(&self) -> Option<(Op, Errno)> {
        self.failed.get()
    }

    /// Lends it to whatever has another process run it.
    pub(crate) fn lend<T>(&self, run: impl FnOnce(&view::Script<'_>) -> T) -> T {
        self.close_slots();
        let script = view::Script {
            ops: &self.ops,
            text: &self.text,
            slots: &self.slots,
            failure: Cell::new(None),
        };
        let result = run(&script);
        self.failed.set(
            script
                .failure
                .get()
                .map(|(position, errno)| (self.ops[position], super::errno(errno))),
        );
        result
    }

    /// Runs it in a process of its own, which starts in these new `namespaces`.
    pub(crate) fn run_in(&self, namespaces: i32) -> nix::Result<()> {
        // SAFETY: `view::run` takes a script.
        let run = |script: &view::Script<'_>| unsafe {
            shared_vm::run_to_its_end(
                view::run,
                (&raw const *script).cast_mut().cast(),
                namespaces,
            )
        };
        match self.lend(run)? {
            WaitStatus::Exited(_, 0) => Ok(()),
            _ => Err(self.failed().map_or(Errno::EINTR, |(_, errno)| errno)),
        }
    }

    fn close_slots(&self) {
        (0..self.slots.len()).for_each(|slot| drop(self.take(slot)));
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.close_slots();
    }
}
