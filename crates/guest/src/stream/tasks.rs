//! The ends of a stream under tokio.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use difc_guest_sys::stream::{self, DATA, END, PIECE};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use super::{End, StreamReader, StreamWriter};
use crate::background;

impl End {
    /// Repeats `attempt` until it would not block.
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        interest: Interest,
        mut attempt: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let registered = match &self.registered {
            Some(registered) => registered,
            // SAFETY: the registration is dropped before the socket.
            #[expect(unsafe_code, reason = "tokio cannot register a descriptor safely")]
            None => self
                .registered
                .insert(unsafe { background::register(self.socket.as_fd(), interest) }?),
        };
        loop {
            let mut guard = ready!(if interest.is_readable() {
                registered.poll_read_ready(context)
            } else {
                registered.poll_write_ready(context)
            })?;
            if let Ok(result) = guard.try_io(|_| attempt(self.socket.as_fd())) {
                return Poll::Ready(result);
            }
        }
    }
}

impl AsyncRead for StreamReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.needs_a_packet() {
            let len = ready!(this.end.poll(context, Interest::READABLE, |socket| Ok(
                stream::receive(socket, &mut this.packet)?.map(<[u8]>::len)
            )))?;
            this.on_packet(len);
        }
        out.put_slice(this.take_unread(out.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for StreamWriter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.0.poll(context, Interest::WRITABLE, |socket| {
            stream::send(socket, DATA, piece).map(|()| piece.len())
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.0.is_finished {
            ready!(
                self.0
                    .poll(context, Interest::WRITABLE, |socket| stream::send(
                        socket,
                        END,
                        &[]
                    ))
            )?;
            self.0.is_finished = true;
        }
        Poll::Ready(Ok(()))
    }
}
