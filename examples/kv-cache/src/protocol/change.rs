//! The changes that the classic and the meta commands share.

use super::{Fault, Result, number};
use crate::store::{MAX_ITEM, Marks, Store, expiry, size};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
}

pub struct Write {
    pub mode: Mode,
    pub flags: u32,
    pub exptime: i64,
    pub cas: Option<u64>,
    /// Whether an outdated `cas` stores the value as stale, rather than failing.
    pub invalidate: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// With the new CAS value, or the new count.
    Done(u64),
    NotStored,
    Exists,
    NotFound,
}

pub fn write(store: &mut Store, key: &[u8], value: &[u8], write: &Write) -> Result<Outcome> {
    let outcome = attempt(store, key, value, write)?;
    let (counts, compared) = (&mut store.counts, u64::from(write.cas.is_some()));
    counts.cmd_set += 1;
    match outcome {
        Outcome::Done(_) => counts.cas_hits += compared,
        Outcome::Exists => counts.cas_badval += compared,
        Outcome::NotFound => counts.cas_misses += compared,
        Outcome::NotStored => {}
    }
    Ok(outcome)
}

fn attempt(store: &mut Store, key: &[u8], value: &[u8], write: &Write) -> Result<Outcome> {
    let mut marks = Marks {
        flags: write.flags,
        expires: expiry(write.exptime, store.now),
        ..Marks::default()
    };
    let mut joined = Vec::new();
    let mut value = value;
    match (write.mode, store.peek(key), write.cas) {
        (Mode::Add, Some(_), _) => {
            store.promote(key);
            return Ok(Outcome::NotStored);
        }
        (Mode::Add, None, _) | (Mode::Set, _, None) | (Mode::Replace, Some(_), None) => {}
        (Mode::Set | Mode::Replace, None, Some(_)) => return Ok(Outcome::NotFound),
        (_, None, _) => return Ok(Outcome::NotStored),
        (Mode::Set | Mode::Replace, Some(old), Some(cas)) => {
            if write.invalidate && cas < old.cas {
                (marks.stale, marks.won) = (true, old.marks.won);
                marks.expires = old.marks.expires;
            } else if cas != old.cas {
                return Ok(Outcome::Exists);
            }
        }
        (Mode::Append | Mode::Prepend, Some(old), cas) => {
            if cas.is_some_and(|cas| cas != 0 && cas != old.cas) {
                return Ok(Outcome::Exists);
            } else if size(key, old.len + value.len()) > MAX_ITEM {
                return Ok(Outcome::NotStored);
            }
            old.copy_to(&mut joined)?;
            let at = if write.mode == Mode::Append {
                old.len
            } else {
                0
            };
            joined.splice(at..at, value.iter().copied());
            (marks.flags, marks.expires) = (old.marks.flags, old.marks.expires);
            value = &joined;
        }
    }
    Ok(Outcome::Done(store.put(key, value, marks)?))
}

/// Adds `delta` to a decimal value, which wraps, or takes it away, which stops at 0.
pub fn count(
    store: &mut Store,
    key: &[u8],
    up: bool,
    delta: u64,
    cas: Option<u64>,
) -> Result<Outcome> {
    let Some(item) = store.peek(key) else {
        let counts = &mut store.counts;
        *(if up {
            &mut counts.incr_misses
        } else {
            &mut counts.decr_misses
        }) += 1;
        return Ok(Outcome::NotFound);
    };
    if item.len > 0 && cas.is_some_and(|cas| cas != 0 && cas != item.cas) {
        return Ok(Outcome::Exists);
    }
    let mut text = Vec::new();
    item.copy_to(&mut text)?;
    let digits = text.trim_ascii().split(u8::is_ascii_whitespace).next();
    let old: u64 = digits.and_then(number).ok_or(Fault::Reply(
        "CLIENT_ERROR cannot increment or decrement non-numeric value",
    ))?;
    let new = if up {
        old.wrapping_add(delta)
    } else {
        old.saturating_sub(delta)
    };
    // memcached changes a number in place if it fits, and otherwise makes a new item.
    let (mut padded, mut marks) = (new.to_string().into_bytes(), item.marks);
    if padded.len() > item.len {
        (marks.fetched, marks.stale, marks.won) = (false, false, false);
    }
    padded.resize(padded.len().max(item.len), b' ');
    store.put(key, &padded, marks)?;
    let counts = &mut store.counts;
    *(if up {
        &mut counts.incr_hits
    } else {
        &mut counts.decr_hits
    }) += 1;
    Ok(Outcome::Done(new))
}
