//! Scans of whole processes, for the key and for what clients sent.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use memchr::memmem;

use crate::support::*;

/// How ring begins a P-256 key in PKCS #8. The secret number comes next.
const BEFORE_SECRET: &[u8] = b"\x03\x01\x07\x04\x6d\x30\x6b\x02\x01\x01\x04\x20";

/// All that a process has mapped, readable to it or not, but for files that it cannot have changed.
#[derive(Default)]
pub struct Memory {
    tiles: Vec<u8>,
    rest: Vec<u8>,
}

impl Memory {
    /// `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let source = File::open(format!("/proc/{pid}/mem")).ok()?;
        let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?;
        let (mut memory, mut range, mut is_file, mut used) = (Self::default(), 0..0, false, false);
        for line in maps.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            if let Some((start, end)) = words[0].split_once('-') {
                let number = |text| u64::from_str_radix(text, 16).unwrap();
                range = number(start)..number(end);
                let is_shared = words[1].ends_with('s');
                (is_file, used) = (words[4] != "0" && !is_shared, is_shared);
            } else if ["Anonymous:", "Swap:"].contains(&words[0]) {
                used |= words[1] != "0";
            } else if words[0] == "VmFlags:" && used {
                // Tiles are what is left out of core dumps.
                let is_tile = words.contains(&"dd") && !is_file;
                let into = if is_tile {
                    &mut memory.tiles
                } else {
                    &mut memory.rest
                };
                let mut bytes = vec![0; usize::try_from(range.end - range.start).unwrap()];
                // The process runs on, and may have unmapped this.
                let _ = source.read_exact_at(&mut bytes, range.start);
                into.append(&mut bytes);
            }
        }
        (!memory.rest.is_empty()).then_some(memory)
    }

    pub fn has(&self, needle: impl AsRef<[u8]>) -> bool {
        self.has_outside_tiles(&needle) || memmem::find(&self.tiles, needle.as_ref()).is_some()
    }

    fn has_outside_tiles(&self, needle: impl AsRef<[u8]>) -> bool {
        memmem::find(&self.rest, needle.as_ref()).is_some()
    }
}

/// Parts of a secret number, as DER has it and as arithmetic does.
fn forms(number: &[u8]) -> Vec<Vec<u8>> {
    let part = &number[number.len() - 24..][..16];
    vec![part.to_vec(), part.iter().rev().copied().collect()]
}

/// Parts of `key.pem`: its text, and its secret numbers.
fn secrets_in_file(folder: &Folder) -> Vec<Vec<u8>> {
    let text = folder.run("openssl pkey -in key.pem -noout -text");
    let mut secrets = Vec::new();
    for name in ["\npriv:", "\nprivateExponent:", "\nprime1:", "\nprime2:"] {
        if let Some((_, rest)) = text.split_once(name) {
            let lines = rest
                .lines()
                .skip(1)
                .take_while(|line| line.starts_with(' '));
            let bytes = lines.flat_map(|line| line.trim().split_terminator(':'));
            secrets.extend(forms(&Vec::from_iter(
                bytes.map(|it| u8::from_str_radix(it, 16).unwrap()),
            )));
        }
    }
    secrets.push(folder.read("key.pem").lines().nth(2).unwrap()[..24].into());
    secrets
}

/// Parts of a generated key, which only its tile can tell.
fn secrets_in_tile(pid: u32) -> Vec<Vec<u8>> {
    let tiles = Memory::of(pid).unwrap().tiles;
    let start = memmem::find(&tiles, BEFORE_SECRET).unwrap() + BEFORE_SECRET.len();
    forms(&tiles[start..start + 32])
}

#[test]
fn the_key_is_only_in_the_signers_tile() {
    for kind in [None, Some(RSA), Some(P256)] {
        let server = match kind {
            Some(kind) => Server::start(Folder::with_key(kind), OWN_KEY),
            None => Server::start(Folder::new(), ""),
        };
        let host = server.process.id();
        let signer = processes_of("signer", host)[0];
        let secrets = match kind {
            Some(_) => secrets_in_file(&server.folder),
            None => secrets_in_tile(signer),
        };
        let assert_only_in_tile = || {
            let memory = Memory::of(signer).unwrap();
            assert!(
                memory.has(&secrets[0]),
                "the scan misses the key in its tile"
            );
            assert!(
                !secrets.iter().any(|it| memory.has_outside_tiles(it)),
                "{kind:?}"
            );
        };
        assert_only_in_tile();
        let _visitor = server.visit("is-connected");
        assert_only_in_tile();

        let others = [
            processes_of("worker", host),
            processes_of("logger", host),
            vec![host],
        ];
        let mut scanned_the_one_serving = false;
        for memory in others.concat().into_iter().filter_map(Memory::of) {
            assert!(!secrets.iter().any(|it| memory.has(it)), "{kind:?}");
            scanned_the_one_serving |= memory.has("is-connected");
        }
        assert!(scanned_the_one_serving);
    }
}

#[test]
fn a_worker_has_neither_the_key_nor_earlier_clients_but_one_process_has_both() {
    for unpartitioned in [false, true] {
        let flag = if unpartitioned { "--unpartitioned" } else { "" };
        let server = Server::start(Folder::with_key(P256), &format!("{OWN_KEY} {flag}"));
        let secrets = secrets_in_file(&server.folder);
        // One in each seat, at least, and one that stays.
        server.curl("-k -HConnection:close -b earlier=client @/?[1-40]");
        let _visitors = [
            server.visit("earlier=client"),
            server.visit("present=client"),
        ];

        let host = server.process.id();
        let all = [processes_of("worker", host), vec![host]].concat();
        let mut all = all.into_iter().filter_map(Memory::of);
        let serving = all.find(|memory| memory.has("present=client")).unwrap();
        assert_eq!(secrets.iter().any(|it| serving.has(it)), unpartitioned);
        assert_eq!(serving.has("earlier=client"), unpartitioned);
    }
}
