//! The streams and files that go with a message, from when one end of a channel attaches them until the other receives them.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsRawFd, OwnedFd};

use difc_core::run::InstanceId;
use difc_guest_sys::run::{Attached, MAX_ATTACHMENTS};
use difc_guest_sys::wire::Reply;
use difc_sandbox::deferred_close::DeferredClose;
use nix::sys::socket::{Shutdown, SockType, UnixAddr, getsockname, getsockopt, shutdown, sockopt};

use crate::answer::{Granted, Refusal, denied, done, make_room};
use crate::instances::Instances;
use crate::relays::{End, Relay, Relays};
use crate::rights::Requester;

/// From how many instances that have ended a stream can wait for one receiver. The oldest makes way.
const MOST_ENDED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub from: InstanceId,
    pub to: InstanceId,
    pub key: u64,
    pub kind: Attached,
}

#[derive(Debug, Default)]
pub(crate) struct Attachments {
    /// By sender and receiver. The oldest makes way.
    waiting: HashMap<[InstanceId; 2], VecDeque<(Label, DeferredClose<OwnedFd>)>>,
    /// By receiver, those senders that have ended, the latest first.
    ended: HashMap<InstanceId, VecDeque<InstanceId>>,
}

pub(crate) fn is_stream(socket: &OwnedFd) -> bool {
    getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && getsockname::<UnixAddr>(socket.as_raw_fd()).is_ok()
}

impl Attachments {
    /// A channel keeps the labels of its two ends such that data may move both ways, and is an edge both ways.
    pub(crate) fn add(
        &mut self,
        instances: &Instances,
        label: Label,
        fd: DeferredClose<OwnedFd>,
    ) -> Granted {
        let Label { from, to, .. } = label;
        let channels = instances
            .channels(from, to)
            .max(instances.channels(to, from));
        if channels == 0 {
            return Ok((Reply::Run(difc_guest_sys::run::Reply::Pending), Vec::new()));
        }
        make_room(2)?;
        let waiting = self.waiting.entry([from, to]).or_default();
        waiting.truncate(MAX_ATTACHMENTS * channels - 1);
        waiting.push_front((label, fd));
        done()
    }

    pub(crate) fn remove(
        &mut self,
        from: InstanceId,
        to: InstanceId,
        key: u64,
    ) -> Option<(Label, DeferredClose<OwnedFd>)> {
        let waiting = self.waiting.get_mut(&[from, to])?;
        waiting.remove(waiting.iter().position(|(label, _)| label.key == key)?)
    }

    /// Hands over a file, or starts to relay a stream, on the quota of `party`.
    pub(crate) fn receive(
        &mut self,
        relays: &mut Relays,
        wanted: Label,
        party: Requester,
    ) -> Granted {
        let Label {
            from,
            to,
            key,
            kind,
        } = wanted;
        let Some((_, fd)) = self
            .remove(from, to, key)
            .filter(|(label, _)| *label == wanted)
        else {
            return denied("the peer has attached no such stream or file");
        };
        if matches!(kind, Attached::ReadOnly | Attached::WriteOnly) {
            return Ok((Reply::Noted, vec![fd.try_clone().map_err(Refusal::Os)?]));
        }
        let (ours, theirs) = End::packets()?;
        match kind {
            Attached::Reader => relays.start(Relay(End::Packets(fd), ours), [from, to], party),
            _ => relays.start(Relay(ours, End::Packets(fd)), [to, from], party),
        }
        Ok((Reply::Noted, vec![theirs]))
    }

    /// A callee may end as soon as it has answered, so what it had written into a stream can still be received.
    pub(crate) fn on_gone(&mut self, id: InstanceId) {
        self.ended.remove(&id);
        let mut expired = Vec::new();
        self.waiting.retain(|&[from, to], waiting| {
            if from == id {
                waiting.retain(|(label, fd)| {
                    label.kind == Attached::Reader
                        && shutdown(fd.as_raw_fd(), Shutdown::Read).is_ok()
                });
            }
            if from == id && !waiting.is_empty() {
                let senders = self.ended.entry(to).or_default();
                senders.push_front(id);
                expired.extend(
                    senders
                        .drain(MOST_ENDED.min(senders.len())..)
                        .map(|old| [old, to]),
                );
            }
            to != id && !waiting.is_empty()
        });
        expired
            .iter()
            .for_each(|ends| drop(self.waiting.remove(ends)));
    }
}
