//! A socket on which the monitor sends descriptors.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recvmsg, send};
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::refusal::Refusal;

/// tokio only waits for it, so it can also be a socket of packets.
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        UnixStream::from_std(socket).map(Self)
    }

    /// The next message with its descriptor, which is missing if this process has too many. `None` at the end.
    pub(crate) async fn receive(&self) -> io::Result<Option<(String, Option<OwnedFd>)>> {
        let attempt = || {
            let (mut text, mut space) = (
                [0; 512],
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
            );
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC;
            let length = recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut text)],
                &mut control,
                flags,
            )?
            .bytes;
            let fd = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
                _ => None,
            });
            Ok((length > 0).then(|| (String::from_utf8_lossy(&text[..length]).into(), fd)))
        };
        self.0.async_io(Interest::READABLE, attempt).await
    }

    /// For the trace and the audit log. It comes before the client hears, so the end of a run loses none.
    pub(crate) async fn report(&self, refusal: &Refusal) {
        let report = serde_json::to_vec(&(&refusal.request, &refusal.reason, &refusal.remedy))
            .unwrap_or_default();
        let attempt = || Ok(send(&self.0, &report, SendFlags::NOSIGNAL)?);
        let _ = self.0.async_io(Interest::WRITABLE, attempt).await;
    }
}
