use std::io;
use std::ops::{Bound, RangeBounds};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use bytemuck::{NoUninit, Pod};
use difc_guest_sys::sys::memory::Mapping;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Loan;
use crate::calls::attachments::{self, Got, Want};
use crate::{Error, Region, Result, Right};

/// A range of bytes in a [`Region`]. As an argument or result of a call, it passes them without a
/// copy.
///
/// Any writer of the region can change the bytes at any moment, so a buffer gives copies and
/// atomics, never a slice. Copy first, and then check the copy.
///
/// A clone or a slice of a [`Block`](crate::Block) keeps that block allocated. So does a call that
/// it is an argument of, until the call has ended or its callee is dead, even if the caller gives up.
///
/// A buffer that came in a call allows only what both its sender and its receiver may do. Neither
/// can be tricked into reading or writing on the other's behalf.
///
/// ```
/// # let policy = "version = 1\nhost = {}\nregions.shared.size = '1MiB'\ndomains.a.exec = ['true']";
/// # let application = difc_monitor::Application::parse(policy, ".", &Default::default())?;
/// # let monitor = difc_monitor::Monitor::start(&application)?;
/// let region = monitor.region("shared")?; // In a domain: difc_guest::region("shared")
/// let header = region.buffer().slice(..16)?;
/// header.set(8, 42_u64)?;
/// assert_eq!(header.get::<u64>(8)?, 42);
/// assert!(header.get::<u64>(9).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Buffer {
    region: Region,
    offset: usize,
    len: usize,
    right: Right,
    origin: Origin,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    /// It was taken by offset, or is of a leaked block.
    Region,
    /// It is part of this instance's block at this offset, and has a pin on that block.
    Block(usize),
    /// It came in a message.
    Peer,
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        if let Origin::Block(block) = self.origin {
            self.region.pin(block);
        }
        Self {
            region: self.region.clone(),
            ..*self
        }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Origin::Block(block) = self.origin {
            self.region.unpin(block);
        }
    }
}

impl Buffer {
    #[inline]
    pub(super) fn new(region: Region, offset: usize, len: usize, right: Right) -> Self {
        Self {
            region,
            offset,
            len,
            right,
            origin: Origin::Region,
        }
    }

    /// The start of the block at `offset`. Dropping it takes a pin off that block.
    #[inline]
    pub(super) fn of_block(region: Region, offset: usize, len: usize) -> Self {
        let mut buffer = Self::new(region, offset, len, Right::ReadWrite);
        buffer.origin = Origin::Block(offset);
        buffer
    }

    /// Makes the buffer that a `Block` holds, which has no pin, safe to drop.
    #[inline]
    pub(super) fn forget_block(&mut self) {
        self.origin = Origin::Region;
    }

    pub(super) fn set_len(&mut self, len: usize) {
        self.len = len;
    }

    /// The region that it is part of.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Where it starts in its region.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What may be done through it.
    pub fn right(&self) -> Right {
        self.right
    }

    /// Its first byte, for code that tolerates memory changing under it. The pointer knows nothing
    /// of [`right`](Self::right), so check that before you write.
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.as_ptr().wrapping_add(self.offset)
    }

    /// A part of it.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => self.len,
        };
        let len = end.checked_sub(start).ok_or(Error::BadAddress)?;
        let mut part = self.clone();
        (part.offset, part.len) = (self.locate(start, len)?, len);
        Ok(part)
    }

    /// Fills `out` with the bytes at `offset`.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.access(Right::Read, offset, out.len(), |memory, at| {
            memory.read(at, out)
        })
    }

    /// Copies `bytes` to `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.access(Right::ReadWrite, offset, bytes.len(), |memory, at| {
            memory.write(at, bytes)
        })
    }

    /// Has the kernel read from `source` straight into it, once. Gives the length, as `read` does.
    pub fn read_from(&self, source: impl AsFd) -> Result<usize> {
        Ok(self.access(Right::ReadWrite, 0, self.len, |memory, at| {
            memory.read_from(source.as_fd(), at, self.len)
        })??)
    }

    /// Has the kernel write all of it straight to `sink`. A peer may be changing it meanwhile, so
    /// this is for bytes that need no check.
    pub fn write_to(&self, sink: impl AsFd) -> Result<()> {
        let mut done = 0;
        while done < self.len {
            let len = self.len - done;
            match self.access(Right::Read, done, len, |memory, at| {
                memory.write_to(sink.as_fd(), at, len)
            })?? {
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                written => done += written,
            }
        }
        Ok(())
    }

    /// A private copy of all of it.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        self.access(Right::Read, 0, self.len, |memory, at| {
            memory.append_to(at, self.len, &mut copy)
        })?;
        Ok(copy)
    }

    /// A copy of the plain value at `offset`, which need not be aligned.
    pub fn get<T: Pod>(&self, offset: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read(offset, bytemuck::bytes_of_mut(&mut value))
            .map(|()| value)
    }

    /// Copies a plain value to `offset`, which need not be aligned.
    pub fn set<T: NoUninit>(&self, offset: usize, value: T) -> Result<()> {
        self.write(offset, bytemuck::bytes_of(&value))
    }

    /// The aligned word at `offset`, for a writer.
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        self.access(Right::ReadWrite, offset, 8, |memory, at| {
            memory.words(at).map(|[word]| word)
        })
    }

    /// Loads the aligned word at `offset` with acquire ordering, for a reader.
    pub fn load(&self, offset: usize) -> Result<u64> {
        self.access(Right::Read, offset, 8, Mapping::load)
    }

    /// The offset in the region of `len` bytes at `offset` in the buffer.
    #[inline]
    fn locate(&self, offset: usize, len: usize) -> Result<usize> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.offset + offset),
            _ => Err(Error::BadAddress),
        }
    }

    #[inline]
    pub(super) fn access<'a, T>(
        &'a self,
        needed: Right,
        offset: usize,
        len: usize,
        act: impl FnOnce(&'a Mapping, usize) -> Option<T>,
    ) -> Result<T> {
        let memory = self.region.mapping(self.right, needed)?;
        act(memory, self.locate(offset, len)?).ok_or(Error::BadAddress)
    }

    /// Checks a peer's claim to a range of addresses.
    fn from_peer(address: usize, len: usize, claimed: Right) -> Result<Self> {
        let Got::Memory(region, right) = attachments::resolve(Want::Memory(address, claimed))?
        else {
            return Err(Error::BadAddress);
        };
        region.mapping(right, Right::Read)?;
        let (size, offset) = (region.size(), address - region.info().address);
        let mut buffer = Self::new(region, 0, size, right);
        buffer.offset = buffer.locate(offset, len)?;
        (buffer.len, buffer.origin) = (len, Origin::Peer);
        Ok(buffer)
    }
}

/// In a message, a buffer is its address in guests and its length, as C lays them out, and a byte
/// that says whether it may be written.
impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Loan::amend(|loan| {
            loan.blocks.extend(self.region.pin_at(self.offset));
            loan.is_passed_on |= matches!(self.origin, Origin::Peer);
        });
        let address = self.region.info().address + self.offset;
        let writable = self.right == Right::ReadWrite;
        (address.to_le_bytes(), self.len.to_le_bytes(), writable).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (address, len, writable) = Deserialize::deserialize(deserializer)?;
        let (address, len) = (usize::from_le_bytes(address), usize::from_le_bytes(len));
        let claimed = if writable {
            Right::ReadWrite
        } else {
            Right::Read
        };
        Self::from_peer(address, len, claimed).map_err(D::Error::custom)
    }
}
