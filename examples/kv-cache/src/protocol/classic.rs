//! The commands for storage, retrieval, counting, touching and deletion.

use std::io::Write as _;

use super::change::{self, Mode, Outcome, Write};
use super::{BAD_EXPTIME, BAD_FORMAT, Connection, Fault, Result, key, length, number};
use crate::store::expiry;

impl Connection<'_> {
    pub(super) fn get(&mut self, keys: &[&[u8]], exptime: Option<i64>, with_cas: bool) -> Result {
        keys.iter().try_for_each(|word| key(word).map(drop))?;
        for key in keys {
            let mut store = self.cache.lock();
            let now = store.now;
            let item = store.fetch(key);
            let hit = item.is_some();
            if let Some(item) = item {
                if let Some(exptime) = exptime {
                    item.marks.expires = expiry(exptime, now);
                }
                let out = self.out();
                out.extend(b"VALUE ");
                out.extend(*key);
                write!(out, " {} {}", item.marks.flags, item.len)?;
                if with_cas {
                    write!(out, " {}", item.cas)?;
                }
                out.extend(b"\r\n");
                item.copy_to(out)?;
                out.extend(b"\r\n");
            }
            store.counts.looked_up(hit, exptime.is_some());
            // A client that is slow to read must not hold up the others.
            drop(store);
            self.send_if_full()?;
        }
        self.say("END");
        Ok(())
    }

    pub(super) fn store(&mut self, words: &[&[u8]], mode: Mode, with_cas: bool) -> Result {
        self.expect(words, 4 + usize::from(with_cas), 1)?;
        let cas = with_cas.then(|| number(words[4]).ok_or(BAD_FORMAT));
        let write = Write {
            mode,
            flags: number(words[1]).ok_or(BAD_FORMAT)?,
            exptime: number(words[2]).ok_or(BAD_FORMAT)?,
            cas: cas.transpose()?,
            invalidate: false,
        };
        let key = key(words[0])?;
        let value = self.value(key, length(words[3])?, mode == Mode::Set && !with_cas)?;
        let outcome = change::write(&mut self.cache.lock(), key, &value, &write)?;
        self.say(match outcome {
            Outcome::Done(_) => "STORED",
            Outcome::NotStored => "NOT_STORED",
            Outcome::Exists => "EXISTS",
            Outcome::NotFound => "NOT_FOUND",
        });
        Ok(())
    }

    pub(super) fn count(&mut self, words: &[&[u8]], up: bool) -> Result {
        self.expect(words, 2, 1)?;
        let key = key(words[0])?;
        let bad_delta = Fault::Reply("CLIENT_ERROR invalid numeric delta argument");
        let delta = number(words[1]).ok_or(bad_delta)?;
        match change::count(&mut self.cache.lock(), key, up, delta, None)? {
            Outcome::Done(count) => self.say(count),
            _ => self.say("NOT_FOUND"),
        }
        Ok(())
    }

    pub(super) fn touch(&mut self, words: &[&[u8]]) -> Result {
        self.expect(words, 2, 1)?;
        let (key, exptime) = (key(words[0])?, number(words[1]).ok_or(BAD_EXPTIME)?);
        let mut store = self.cache.lock();
        let expires = expiry(exptime, store.now);
        let item = store.fetch(key);
        let hit = item.map(|item| item.marks.expires = expires).is_some();
        store.counts.looked_up(hit, true);
        self.say(if hit { "TOUCHED" } else { "NOT_FOUND" });
        Ok(())
    }

    pub(super) fn delete(&mut self, words: &[&[u8]]) -> Result {
        self.expect(words, 1, 2)?;
        self.noreply &= words.len() > 1;
        // Old clients send a delay, which has to be 0.
        if !matches!(words[1..], [] | [b"0" | b"noreply"] | [b"0", b"noreply"]) {
            return Err(Fault::Reply(
                "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]",
            ));
        }
        let (key, mut store) = (key(words[0])?, self.cache.lock());
        if store.peek(key).is_some() {
            store.remove(key);
            store.counts.delete_hits += 1;
            self.say("DELETED");
        } else {
            store.counts.delete_misses += 1;
            self.say("NOT_FOUND");
        }
        Ok(())
    }
}
