//! The streams and files that go with a message, from when one end of a channel attaches them until the other receives them.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;

use difc_core::run::InstanceId;
use difc_guest_sys::run::Attached;
use difc_guest_sys::wire::Reply;
use difc_sandbox::deferred_close::DeferredClose;
use nix::sys::socket::{SockType, UnixAddr, getsockname, getsockopt, sockopt};

use crate::answer::{Granted, Refusal, denied, done, make_room};
use crate::instances::Instances;
use crate::relays::{End, Relay, Relays};
use crate::rights::Requester;

/// How many can wait from one instance for another. The oldest makes way.
const MOST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub from: InstanceId,
    pub to: InstanceId,
    pub key: u64,
    pub kind: Attached,
}

/// By sender and receiver.
#[derive(Debug, Default)]
pub(crate) struct Attachments(HashMap<[InstanceId; 2], VecDeque<(Label, DeferredClose<OwnedFd>)>>);

pub(crate) fn is_stream(socket: &OwnedFd) -> bool {
    getsockopt(socket, sockopt::SockType) == Ok(SockType::SeqPacket)
        && getsockname::<UnixAddr>(std::os::fd::AsRawFd::as_raw_fd(socket)).is_ok()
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
        if !instances.has_channel(from, to) && !instances.has_channel(to, from) {
            return Ok((Reply::Run(difc_guest_sys::run::Reply::Pending), Vec::new()));
        }
        make_room(2)?;
        let waiting = self.0.entry([from, to]).or_default();
        waiting.truncate(MOST - 1);
        waiting.push_front((label, fd));
        done()
    }

    pub(crate) fn remove(
        &mut self,
        from: InstanceId,
        to: InstanceId,
        key: u64,
    ) -> Option<(Label, DeferredClose<OwnedFd>)> {
        let waiting = self.0.get_mut(&[from, to])?;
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

    pub(crate) fn on_gone(&mut self, id: InstanceId) {
        self.0.retain(|ends, _| !ends.contains(&id));
    }
}
