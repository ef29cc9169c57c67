//! The meta commands. Flags act in the order sent, so `t T60` tells the old time to live.

use super::change::{self, Mode, Outcome, Write};
use super::flags::Request;
use super::{BAD_FORMAT, Connection, Fault, Result, UNKNOWN, key, length};
use crate::store::{Item, Marks, expiry, size};

/// Applies `T`, and `N` to an item that is new, and answers `c` and `t`.
fn apply(request: &Request, flag: u8, item: &mut Item, is_new: bool, now: i64) -> Option<i128> {
    match flag {
        b'c' => return Some(item.cas.into()),
        b't' => return Some(item.ttl(now).into()),
        b'T' => item.marks.expires = expiry(request.number(flag)?, now),
        b'N' if is_new => item.marks.expires = expiry(request.number(flag)?, now),
        _ => {}
    }
    None
}

impl Connection<'_> {
    pub(super) fn meta_get(&mut self, words: &[&[u8]]) -> Result {
        let (key, flags) = words.split_first().ok_or(UNKNOWN)?;
        let request = Request::new(key, flags)?;
        let mut store = self.cache.lock();
        let (key, now) = (&*request.key, store.now);
        let before = store.peek(key).map(|item| item.marks);
        store.counts.looked_up(before.is_some(), request.has(b'T'));
        let is_new = before.is_none() && request.has(b'N');
        if is_new {
            store.put(key, b"", Marks::default())?;
        }
        let item = if request.has(b'u') {
            store.peek(key)
        } else {
            store.fetch(key)
        };
        let Some(item) = item else {
            return self.status(&request, "EN", true, |_| None);
        };
        let code = match request.has(b'v') {
            true => format!("VA {}", item.len),
            false => "HD".into(),
        };
        let mut wins = is_new || item.marks.stale;
        request.reply(self.out(), &code, |flag| match flag {
            b'f' => Some(item.marks.flags.into()),
            b's' => item.len.try_into().ok(),
            b'h' => Some(before.is_some_and(|it| it.fetched).into()),
            b'l' => Some(before.map_or(0, |it| now - it.accessed).into()),
            b'R' => {
                let soon = expiry(request.number(flag)?, now)?;
                wins |= item.marks.expires? < soon;
                None
            }
            _ => apply(&request, flag, item, is_new, now),
        })?;
        let Marks { won, stale, .. } = item.marks;
        for (holds, flag) in [(won, b" Z"), (stale, b" X"), (wins && !won, b" W")] {
            if holds {
                self.out().extend(flag);
            }
        }
        item.marks.won |= wins;
        self.say("");
        if request.has(b'v') {
            item.copy_to(self.out())?;
            self.say("");
        }
        Ok(())
    }

    pub(super) fn meta_set(&mut self, words: &[&[u8]]) -> Result {
        let key = key(words.first().ok_or(UNKNOWN)?)?;
        let len = length(words.get(1).ok_or(BAD_FORMAT)?)?;
        let parsed = Request::new(key, &words[2..]).and_then(|request| {
            let mode = match request.token(b'M') {
                None | Some(b"S") => Mode::Set,
                Some(b"E") => Mode::Add,
                Some(b"R") => Mode::Replace,
                Some(b"A") => Mode::Append,
                Some(b"P") => Mode::Prepend,
                _ => return Err(Fault::Reply("CLIENT_ERROR invalid mode for ms M token")),
            };
            Ok((request, mode))
        });
        if parsed.is_err() {
            self.skip_value(len)?;
        }
        let (request, mode) = parsed?;
        let write = Write {
            mode,
            flags: request.number(b'F').unwrap_or(0),
            exptime: request.number(b'T').unwrap_or(0),
            cas: request.number(b'C'),
            invalidate: request.has(b'I'),
        };
        let value = self.value(&request.key, len, true)?;
        let outcome = change::write(&mut self.cache.lock(), &request.key, &value, &write)?;
        let cas = if let Outcome::Done(cas) = outcome {
            cas
        } else {
            0
        };
        self.outcome(&request, outcome, |flag| {
            (flag == b'c').then_some(cas.into())
        })
    }

    pub(super) fn meta_delete(&mut self, words: &[&[u8]]) -> Result {
        let request = Request::terse(words)?;
        let mut store = self.cache.lock();
        let (now, fresh_cas) = (store.now, store.next_cas());
        let outcome = match store.peek(&request.key) {
            None => Outcome::NotFound,
            Some(item) if request.number(b'C').is_some_and(|cas: u64| cas != item.cas) => {
                Outcome::Exists
            }
            Some(item) if request.has(b'I') => {
                apply(&request, b'T', item, false, now);
                (item.marks.stale, item.marks.won, item.cas) = (true, false, fresh_cas);
                Outcome::Done(0)
            }
            Some(_) => {
                store.remove(&request.key);
                Outcome::Done(0)
            }
        };
        match outcome {
            Outcome::Done(_) => store.counts.delete_hits += 1,
            _ => store.counts.delete_misses += 1,
        }
        self.outcome(&request, outcome, |_| None)
    }

    pub(super) fn meta_count(&mut self, words: &[&[u8]]) -> Result {
        let request = Request::terse(words)?;
        let up = match request.token(b'M') {
            None | Some(b"I" | b"+") => true,
            Some(b"D" | b"-") => false,
            _ => return Err(Fault::Reply("CLIENT_ERROR invalid mode for ma M token")),
        };
        let mut store = self.cache.lock();
        let (key, now) = (&*request.key, store.now);
        let delta = request.number(b'D').unwrap_or(1);
        let (count, is_new) = match change::count(&mut store, key, up, delta, request.number(b'C'))?
        {
            Outcome::Done(count) => (count, false),
            Outcome::NotFound if request.has(b'N') => {
                let initial: u64 = request.number(b'J').unwrap_or(0);
                store.put(key, initial.to_string().as_bytes(), Marks::default())?;
                (initial, true)
            }
            outcome => return self.outcome(&request, outcome, |_| None),
        };
        let (item, count) = (
            store.peek(key).ok_or(Fault::Reply("NF"))?,
            count.to_string(),
        );
        let code = match request.has(b'v') {
            true => format!("VA {}", count.len()),
            false => "HD".into(),
        };
        self.status(&request, &code, !is_new, |flag| {
            apply(&request, flag, item, is_new, now)
        })?;
        if request.has(b'v') {
            self.say(count);
        }
        Ok(())
    }

    pub(super) fn meta_debug(&mut self, words: &[&[u8]]) -> Result {
        let (key, flags) = words.split_first().ok_or(BAD_FORMAT)?;
        let request = Request::new(key, flags)?;
        let mut store = self.cache.lock();
        let now = store.now;
        let item = store.peek(&request.key).ok_or(Fault::Reply("EN"))?;
        self.out().extend([b"ME ", *key].concat());
        self.say(format_args!(
            " exp={} la={} cas={} fetch={} cls=1 size={}",
            item.ttl(now),
            now - item.marks.accessed,
            item.cas,
            if item.marks.fetched { "yes" } else { "no" },
            size(&request.key, item.len),
        ));
        Ok(())
    }

    fn outcome(
        &mut self,
        request: &Request,
        outcome: Outcome,
        answer: impl FnMut(u8) -> Option<i128>,
    ) -> Result {
        let code = match outcome {
            Outcome::Done(_) => "HD",
            Outcome::NotStored => "NS",
            Outcome::Exists => "EX",
            Outcome::NotFound => "NF",
        };
        self.status(request, code, code == "HD", answer)
    }

    /// Answers with a line, which `q` hides if it `is_usual`. The flags act either way.
    fn status(
        &mut self,
        request: &Request,
        code: &str,
        is_usual: bool,
        answer: impl FnMut(u8) -> Option<i128>,
    ) -> Result {
        let start = self.out().len();
        request.reply(self.out(), code, answer)?;
        self.noreply = is_usual && request.has(b'q');
        if self.noreply {
            self.out().truncate(start);
        }
        self.say("");
        Ok(())
    }
}
