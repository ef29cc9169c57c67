//! Control sockets for an instance's further processes, such as the workers that a server forks.
//!
//! Processes that shared one socket would take each other's answers. So only the first reads from the socket that the
//! instance was started with. Any other sends a socket of its own making down it, and is sent a control socket on that.
//! It has its instance's labels and rights, and gains none by this.

use std::os::fd::AsFd;

use difc_core::run::{InstanceId, Run, quota};
use difc_guest_sys::sys::socket;
use difc_guest_sys::wire::{self, Reply};
use difc_sandbox::limits::can_spare;

use crate::answer::{Answer, Granted, Refusal, legal};
use crate::attachments::is_stream;
use crate::connections::InTransit;
use crate::instances::Instances;
use crate::later::ProcessId;

/// Checks the socket on which a process waits for its answer.
pub(crate) fn check_return_socket(socket: &InTransit) -> Result<(), Refusal> {
    legal(socket.as_deref().is_some_and(is_stream))
}

pub(crate) fn admit(
    run: &Run,
    instances: &mut Instances,
    id: InstanceId,
    version: u32,
    window: std::ops::Range<usize>,
) -> Granted {
    wire::check_version(version).map_err(Refusal::Denied)?;
    let party = instances.get(id)?.party;
    legal(party.is_some())?;
    // An instance's first costs nothing, so that a pool of any size can run its program under a shell.
    if instances
        .guest(id)
        .is_some_and(|guest| !guest.forks.is_empty())
    {
        let guests = instances
            .iter()
            .filter(|other| other.party == party)
            .filter_map(|other| other.guest());
        let further: usize = guests
            .map(|guest| guest.forks.len().saturating_sub(1))
            .sum();
        run.rules.within(
            party,
            further + 1,
            quota::FORKS,
            "forked processes that use the monitor",
        )?;
        if !can_spare(2) {
            return Err(Refusal::Os(nix::Error::EMFILE.into()));
        }
    }
    let process = ProcessId::of_fork(getrandom::u64().map_err(std::io::Error::from)?);
    let control = instances.connect_fork(id, process)?;
    Ok((
        Reply::Forked {
            instance: id.0,
            process: process.0,
            window,
        },
        vec![control],
    ))
}

/// Never waits. If the answer is lost, its control socket is closed, which ends the process as the broker knows it.
pub(crate) fn answer(return_socket: InTransit, (reply, fds): Answer) {
    if let Some((socket, frame)) = return_socket.zip(wire::encode(&reply)) {
        let _ = socket::try_send(socket.as_fd(), &frame, &fds);
    }
}
