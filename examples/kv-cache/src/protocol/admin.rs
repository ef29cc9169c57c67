//! Statistics, and the commands that concern a tenant's whole cache.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{BAD_EXPTIME, BAD_FORMAT, Connection, Fault, Result, UNKNOWN, number};
use crate::cache::MAX_CONNECTIONS;
use crate::store::{MAX_BYTES, MAX_ITEM, expiry, size};

/// Clients choose their commands by the number, which is that of the protocol spoken here.
const VERSION: &str = "1.6.18-kv-cache";
const MAX_CACHEDUMP: usize = 2 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

macro_rules! counts {
    ($($name:ident)*) => {
        /// What `stats reset` sets to zero.
        #[derive(Default)]
        pub struct Counts { $(pub $name: u64),* }

        impl Counts {
            fn named(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            }
        }
    };
}

counts! {
    rejected_connections cmd_get cmd_set cmd_flush cmd_touch get_hits get_misses get_expired
    delete_misses delete_hits incr_misses incr_hits decr_misses decr_hits cas_misses cas_hits
    cas_badval touch_hits touch_misses bytes_read bytes_written total_items evictions
}

impl Counts {
    pub(super) fn looked_up(&mut self, hit: bool, touched: bool) {
        let (all, hits, misses) = match touched {
            true => (
                &mut self.cmd_touch,
                &mut self.touch_hits,
                &mut self.touch_misses,
            ),
            false => (&mut self.cmd_get, &mut self.get_hits, &mut self.get_misses),
        };
        *all += 1;
        *(if hit { hits } else { misses }) += 1;
    }
}

impl Connection<'_> {
    pub(super) fn administer(&mut self, command: &[u8], words: &[&[u8]]) -> Result {
        match (command, words) {
            (b"mn", _) => self.say("MN"),
            (b"version", _) => self.say(format_args!("VERSION {VERSION}")),
            (b"verbosity", _) => {
                // A worker has nowhere to log to.
                self.expect(words, 1, 1)?;
                number::<u32>(words[0]).ok_or(BAD_FORMAT)?;
                self.say("OK");
            }
            (b"flush_all", _) => {
                self.expect(words, 0, 2)?;
                let delay = match words {
                    [] | [b"noreply"] => 0,
                    [delay, ..] => number(delay).ok_or(BAD_EXPTIME)?,
                };
                let mut store = self.cache.lock();
                store.flush_at = expiry(delay, store.now).or(Some(0));
                store.counts.cmd_flush += 1;
                self.say("OK");
            }
            (b"cache_memlimit", _) => {
                self.expect(words, 1, 1)?;
                self.set_limit(number(words[0]).ok_or(UNKNOWN)?)?;
            }
            (b"stats", [b"reset", ..]) => {
                self.cache.lock().counts = Counts::default();
                self.say("RESET");
            }
            (b"stats", [b"cachedump", class, limit, ..]) => {
                let (class, limit) = number(class).zip(number(limit)).ok_or(BAD_FORMAT)?;
                self.cachedump(class, limit);
            }
            (b"stats", _) => self.stats(words.first().copied())?,
            (b"lru_crawler", [b"metadump", classes]) => self.metadump(classes),
            (b"shutdown", _) => self.say("ERROR: shutdown not enabled"),
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn set_limit(&mut self, megabytes: usize) -> Result {
        if megabytes < 8 {
            return Err(Fault::Reply(
                "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m",
            ));
        } else if megabytes > MAX_BYTES >> 20 {
            return Err(Fault::Reply(
                "MEMLIMIT_ADJUST_FAILED more than this tenant may have",
            ));
        }
        let mut store = self.cache.lock();
        store.limit = megabytes << 20;
        store.make_room(0);
        self.say("OK");
        Ok(())
    }

    /// There are no slabs, so all items are reported as of class 1.
    fn stats(&mut self, group: Option<&[u8]>) -> Result {
        let (connections, store) = (self.cache.connections(), self.cache.lock());
        let mut stat = |name: &str, value: &dyn std::fmt::Display| {
            self.say(format_args!("STAT {name} {value}"));
        };
        match group {
            None => {
                stat("pid", &std::process::id());
                stat("uptime", &(store.now - store.started));
                stat("time", &store.now);
                stat("version", &VERSION);
                stat("pointer_size", &usize::BITS);
                stat("max_connections", &MAX_CONNECTIONS);
                stat("curr_connections", &connections);
                stat("total_connections", &store.total_connections);
                stat("threads", &connections);
                stat("limit_maxbytes", &store.limit);
                stat("bytes", &store.bytes);
                stat("curr_items", &store.count());
                for (name, count) in store.counts.named() {
                    stat(name, &count);
                }
            }
            Some(b"settings") => {
                stat("maxbytes", &store.limit);
                stat("maxconns", &MAX_CONNECTIONS);
                stat("item_size_max", &MAX_ITEM);
                stat("evictions", &"on");
                stat("cas_enabled", &"yes");
            }
            Some(b"items") if store.count() == 0 => {}
            Some(b"items") => {
                stat("items:1:number", &store.count());
                stat("items:1:evicted", &store.counts.evictions);
            }
            Some(b"slabs") => {
                stat("active_slabs", &usize::from(store.count() > 0));
                stat("total_malloced", &store.bytes);
            }
            Some(b"sizes") => stat("sizes_status", &"disabled"),
            Some(_) => return Err(UNKNOWN),
        }
        self.say("END");
        Ok(())
    }

    fn cachedump(&mut self, class: u32, limit: usize) {
        let store = self.cache.lock();
        let limit = match (class, limit) {
            (1, 0) => usize::MAX,
            (1, _) => limit,
            _ => 0,
        };
        // A key that came in base64 could break the line.
        let items = store
            .iter()
            .filter(|(key, _)| !key.iter().any(u8::is_ascii_whitespace));
        for (key, item) in items.take(limit) {
            if self.out().len() > MAX_CACHEDUMP {
                break;
            }
            self.out().extend([b"ITEM ", key].concat());
            let expires = item.marks.expires.unwrap_or(0);
            self.say(format_args!(" [{} b; {expires} s]", item.len));
        }
        self.say("END");
    }

    fn metadump(&mut self, classes: &[u8]) {
        let mut classes = classes.split(|byte| *byte == b',');
        let is_wanted = classes.any(|class| matches!(class, b"all" | b"hash" | b"1"));
        let store = self.cache.lock();
        for (key, item) in store.iter().take_while(|_| is_wanted) {
            let line = format!(
                "key={} exp={} la={} cas={} fetch={} cls=1 size={}\n",
                percent_encode(key, RESERVED),
                item.marks.expires.unwrap_or(-1),
                item.marks.accessed,
                item.cas,
                if item.marks.fetched { "yes" } else { "no" },
                size(key, item.len),
            );
            self.out().extend(line.as_bytes());
        }
        self.say("END");
    }
}
