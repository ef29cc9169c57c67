//! The memcached text protocol. Where its specification is silent, this answers as memcached 1.6 does.

mod admin;
mod change;
mod classic;
mod flags;
mod meta;

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::str::FromStr;
use std::sync::Arc;

pub use self::admin::Counts;
use self::change::Mode;
use crate::cache::Cache;
use crate::store::{MAX_ITEM, size};

const MAX_KEY: usize = 250;
/// A `get` may name thousands of keys.
const MAX_LINE: u64 = 1 << 20;
/// Replies are sent once they have this many bytes, or when there is no more to read.
const BATCH: usize = 64 << 10;

const UNKNOWN: Fault = Fault::Reply("ERROR");
const BAD_FORMAT: Fault = Fault::Reply("CLIENT_ERROR bad command line format");
const BAD_EXPTIME: Fault = Fault::Reply("CLIENT_ERROR invalid exptime argument");

/// Why a command was not carried out.
enum Fault {
    Reply(&'static str),
    Answered,
    Closed,
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl From<difc_guest::Error> for Fault {
    fn from(_: difc_guest::Error) -> Self {
        Self::Reply("SERVER_ERROR out of memory storing object")
    }
}

type Result<T = ()> = std::result::Result<T, Fault>;

/// A socket that sends its replies before it waits, so pipelined requests share a write.
struct Wire<'a> {
    cache: &'a Cache,
    socket: TcpStream,
    out: Vec<u8>,
    received: usize,
}

impl Wire<'_> {
    fn send(&mut self) -> io::Result<()> {
        let mut store = self.cache.lock();
        store.counts.bytes_read += std::mem::take(&mut self.received) as u64;
        store.counts.bytes_written += self.out.len() as u64;
        drop(store);
        self.socket.write_all(&self.out)?;
        self.out.clear();
        self.out.shrink_to(2 * BATCH);
        Ok(())
    }
}

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.send()?;
        self.received = self.socket.read(buffer)?;
        Ok(self.received)
    }
}

struct Connection<'a> {
    cache: &'a Arc<Cache>,
    wire: BufReader<Wire<'a>>,
    noreply: bool,
}

/// Answers a client until it leaves.
pub fn converse(cache: &Arc<Cache>, socket: TcpStream) -> io::Result<()> {
    let wire = BufReader::new(Wire {
        cache,
        socket,
        out: Vec::new(),
        received: 0,
    });
    let mut connection = Connection {
        cache,
        wire,
        noreply: false,
    };
    let mut line = Vec::new();
    loop {
        line.clear();
        connection.noreply = false;
        let mut limited = connection.wire.by_ref().take(MAX_LINE);
        limited.read_until(b'\n', &mut line)?;
        let Some(line) = line.strip_suffix(b"\n") else {
            if limited.limit() == 0 {
                connection.say("CLIENT_ERROR line too long");
            }
            break;
        };
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let words = line.split(|byte| *byte == b' ').filter(|it| !it.is_empty());
        match connection.obey(&Vec::from_iter(words)) {
            Ok(()) | Err(Fault::Answered) => {}
            Err(Fault::Reply(error)) => connection.say(error),
            Err(Fault::Closed) => break,
        }
        connection.send_if_full()?;
    }
    connection.wire.get_mut().send()
}

impl Connection<'_> {
    fn obey(&mut self, words: &[&[u8]]) -> Result {
        let (&command, words) = words.split_first().ok_or(UNKNOWN)?;
        match command {
            b"get" | b"gets" if !words.is_empty() => self.get(words, None, command == b"gets"),
            b"gat" | b"gats" if !words.is_empty() => {
                let exptime = number(words[0]).ok_or(BAD_EXPTIME)?;
                self.get(&words[1..], Some(exptime), command == b"gats")
            }
            b"set" => self.store(words, Mode::Set, false),
            b"add" => self.store(words, Mode::Add, false),
            b"replace" => self.store(words, Mode::Replace, false),
            b"append" => self.store(words, Mode::Append, false),
            b"prepend" => self.store(words, Mode::Prepend, false),
            b"cas" => self.store(words, Mode::Set, true),
            b"incr" | b"decr" => self.count(words, command == b"incr"),
            b"touch" => self.touch(words),
            b"delete" => self.delete(words),
            b"mg" => self.meta_get(words),
            b"ms" => self.meta_set(words),
            b"md" => self.meta_delete(words),
            b"ma" => self.meta_count(words),
            b"me" => self.meta_debug(words),
            b"quit" => Err(Fault::Closed),
            _ => self.administer(command, words),
        }
    }

    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.wire.get_mut().out
    }

    fn say(&mut self, line: impl Display) {
        if !self.noreply {
            // Writing to memory cannot fail.
            let _ = write!(self.out(), "{line}\r\n");
        }
    }

    fn send_if_full(&mut self) -> io::Result<()> {
        if self.out().len() < BATCH {
            return Ok(());
        }
        self.wire.get_mut().send()
    }

    /// Checks that a command has `needed` words and up to `spare` more, and notes a final `noreply`.
    fn expect(&mut self, words: &[&[u8]], needed: usize, spare: usize) -> Result {
        if !(needed..=needed + spare).contains(&words.len()) {
            return Err(UNKNOWN);
        }
        self.noreply = words.last().is_some_and(|word| *word == b"noreply");
        Ok(())
    }

    /// Reads the data that follows a command. If it is too large and `supersedes` the item, the
    /// item goes, so that nobody reads an outdated value.
    fn value(&mut self, key: &[u8], len: usize, supersedes: bool) -> Result<Vec<u8>> {
        if size(key, len) > MAX_ITEM {
            if supersedes {
                self.cache.lock().remove(key);
            }
            self.say("SERVER_ERROR object too large for cache");
            self.skip_value(len)?;
            return Err(Fault::Answered);
        }
        let mut value = vec![0; len + 2];
        self.wire.read_exact(&mut value)?;
        if !value.ends_with(b"\r\n") {
            return Err(Fault::Reply("CLIENT_ERROR bad data chunk"));
        }
        value.truncate(len);
        Ok(value)
    }

    fn skip_value(&mut self, len: usize) -> io::Result<u64> {
        let mut value = self.wire.by_ref().take(len as u64 + 2);
        io::copy(&mut value, &mut io::sink())
    }
}

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn key(word: &[u8]) -> Result<&[u8]> {
    (word.len() <= MAX_KEY).then_some(word).ok_or(BAD_FORMAT)
}

/// The length of a value, which with its line end has to fit in 31 bits.
fn length(word: &[u8]) -> Result<usize> {
    number(word)
        .filter(|len| *len < (1 << 31) - 2)
        .ok_or(BAD_FORMAT)
}
