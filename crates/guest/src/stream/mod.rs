//! Streams of bytes and open files, as arguments and results of calls.

mod file;
#[cfg(feature = "tokio")]
mod tasks;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use difc_guest_sys::run::Attached;
use difc_guest_sys::stream::{self, DATA, END, PIECE};
use difc_guest_sys::wire::Request;
use nix::poll::PollFlags;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::file::{ReadOnlyFile, WriteOnlyFile};
use crate::Result;
use crate::calls::Peer;
use crate::calls::attachments::{self, Attachment};
use crate::control::unexpected;
use crate::session::Session;

/// Makes a stream of bytes. Either end can be an argument or the result of a call, and the other stays here.
///
/// A writer waits while about 400 KiB are unread. A call blocks, so the end that stays needs a thread or a task of
/// its own. With the `tokio` feature the ends are also `AsyncRead` and `AsyncWrite`.
///
/// ```
/// use std::io::Write;
///
/// let (mut writer, reader) = difc_guest::stream()?;
/// writer.write_all(b"hello")?;
/// writer.finish()?;
/// assert_eq!(std::io::read_to_string(reader)?, "hello");
/// # Ok::<(), difc_guest::Error>(())
/// ```
pub fn stream() -> Result<(StreamWriter, StreamReader)> {
    let (writer, reader) = match (stream::pair(), Session::attached()) {
        // A `compute` domain can make no socket.
        (Err(_), Some(session)) => {
            <[OwnedFd; 2]>::try_from(session.regions.control.ask(&Request::Stream)?.1)
                .map_err(|_| unexpected())?
                .into()
        }
        (pair, _) => pair?,
    };
    Ok((StreamWriter::new(writer), StreamReader::new(reader)))
}

#[derive(Debug)]
struct End {
    /// Declared first, so that it is dropped before the socket.
    #[cfg(feature = "tokio")]
    registered: Option<tokio::io::unix::AsyncFd<std::os::fd::RawFd>>,
    socket: OwnedFd,
    timeout: Option<Duration>,
    is_finished: bool,
    /// Keeps the instance that sent it from being stopped as idle.
    sender: Option<Arc<()>>,
}

impl End {
    fn new(socket: OwnedFd) -> Self {
        Self {
            #[cfg(feature = "tokio")]
            registered: None,
            socket,
            timeout: None,
            is_finished: false,
            sender: None,
        }
    }

    fn note_sender(&mut self) {
        self.sender = Peer::current().map(|peer| Arc::clone(&peer.streams));
    }
}

/// The end of a [`stream`](fn@stream) that writes. Each write is a packet, so wrap it in a `BufWriter` for small ones.
///
/// [`finish`](Self::finish) it, or shut it down under tokio. If it is dropped instead, or its process ends, the reader
/// gets an error, and cannot take a part for the whole.
#[derive(Debug)]
pub struct StreamWriter(End);

/// The end of a [`stream`](fn@stream) that reads. It fails with `UnexpectedEof` if the writer did not finish.
#[derive(Debug)]
pub struct StreamReader {
    end: End,
    packet: Vec<u8>,
    /// The part of `packet` that has not been read.
    unread: Range<usize>,
}

impl StreamWriter {
    #[doc(hidden)]
    pub fn new(socket: OwnedFd) -> Self {
        Self(End::new(socket))
    }

    /// Sets how long a blocking write waits for the reader, before it fails with `TimedOut`. The default is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.0.timeout = timeout;
    }

    /// Tells the reader that it has had everything.
    pub fn finish(self) -> io::Result<()> {
        self.send(END, &[])
    }

    #[doc(hidden)]
    pub fn to_attachment(&self) -> Result<Attachment> {
        Attachment::new(Attached::Writer, self.0.socket.as_fd())
    }

    fn send(&self, kind: u8, data: &[u8]) -> io::Result<()> {
        let socket = self.0.socket.as_fd();
        stream::blocking(socket, PollFlags::POLLOUT, self.0.timeout, || {
            stream::send(socket, kind, data)
        })
    }
}

impl Write for StreamWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.send(DATA, piece).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl StreamReader {
    #[doc(hidden)]
    pub fn new(socket: OwnedFd) -> Self {
        Self {
            end: End::new(socket),
            packet: Vec::new(),
            unread: 0..0,
        }
    }

    /// Sets how long a blocking read waits for the writer, before it fails with `TimedOut`. The default is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.end.timeout = timeout;
    }

    #[doc(hidden)]
    pub fn to_attachment(&self) -> Result<Attachment> {
        match self.packet.is_empty() {
            true => Attachment::new(Attached::Reader, self.end.socket.as_fd()),
            false => Err(crate::Error::Denied(
                "a stream that has been read from cannot be passed on".into(),
            )),
        }
    }

    fn needs_a_packet(&self) -> bool {
        self.unread.is_empty() && !self.end.is_finished
    }

    fn on_packet(&mut self, len: Option<usize>) {
        (self.unread, self.end.is_finished) = (1..1 + len.unwrap_or(0), len.is_none());
    }

    fn take_unread(&mut self, most: usize) -> &[u8] {
        let taken = self.unread.start..self.unread.end.min(self.unread.start + most);
        self.unread.start = taken.end;
        &self.packet[taken]
    }
}

impl Read for StreamReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.needs_a_packet() {
            let socket = self.end.socket.as_fd();
            let len = stream::blocking(socket, PollFlags::POLLIN, self.end.timeout, || {
                Ok(stream::receive(socket, &mut self.packet)?.map(<[u8]>::len))
            })?;
            self.on_packet(len);
        }
        let bytes = self.take_unread(out.len());
        out[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }
}

impl Serialize for StreamWriter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        attachments::serialize(self.to_attachment(), serializer)
    }
}

impl Serialize for StreamReader {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        attachments::serialize(self.to_attachment(), serializer)
    }
}

impl<'de> Deserialize<'de> for StreamWriter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut this = Self::new(attachments::deserialize(Attached::Writer, deserializer)?);
        this.0.note_sender();
        Ok(this)
    }
}

impl<'de> Deserialize<'de> for StreamReader {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut this = Self::new(attachments::deserialize(Attached::Reader, deserializer)?);
        this.end.note_sender();
        Ok(this)
    }
}
