//! Tiles. Keys belong to a whole process, so each case runs in one of its own.

#![expect(unsafe_code, reason = "stray accesses, on purpose")]
#![expect(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::sync::Barrier;
use std::{env, io, slice, thread};

use difc_guest::{Error, Right, Tile};
use difc_guest_sys::sys::pages::Key;
use nix::sys::signal::Signal;

use crate::not_run::not_run;

const KEYS_VAR: &str = "TILES_KEYS";

/// Runs the calling test again in a new process, with or without keys. There it runs `case`.
fn apart(keys: bool, case: impl FnOnce()) -> Option<Output> {
    match env::var(KEYS_VAR).map(|it| it == keys.to_string()) {
        Ok(false) => None,
        Ok(true) => {
            while !keys && Key::allocate().is_some() {}
            case();
            std::process::exit(42);
        }
        Err(_) if keys && matches!(Tile::per_thread("", 1), Err(Error::NoKey)) => {
            not_run("no protection keys");
            None
        }
        Err(_) => {
            let mut again = Command::new(env::current_exe().unwrap());
            again.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
            Some(again.env(KEYS_VAR, keys.to_string()).output().unwrap())
        }
    }
}

fn passes(keys: bool, case: impl FnOnce()) {
    if let Some(output) = apart(keys, case) {
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(42), "keys: {keys}: {stderr}");
    }
}

fn passes_both_ways(case: impl Fn(bool)) {
    passes(true, || case(true));
    passes(false, || case(false));
}

/// What the processor lets this thread do to the first byte. A system call faults without a signal.
fn observed(tile: &Tile) -> Right {
    let (reader, writer) = io::pipe().unwrap();
    // SAFETY: only the kernel touches the byte, and it puts back what it found.
    let byte = unsafe { slice::from_raw_parts_mut(tile.as_ptr(), 1) };
    if nix::unistd::write(&writer, byte).is_err() {
        Right::None
    } else if nix::unistd::read(&reader, byte).is_err() {
        Right::Read
    } else {
        Right::ReadWrite
    }
}

#[test]
fn unlockings_nest_and_end_in_any_order() {
    passes_both_ways(|keys| {
        let tile = Tile::new("t", 1).unwrap();
        let is = |right| assert_eq!((observed(&tile), tile.right()), (right, right));
        is(Right::None);
        let reading = tile.unlock_read().unwrap();
        assert_eq!(reading.is_per_thread(), keys);
        is(Right::Read);
        let (writing, again) = (tile.unlock().unwrap(), tile.unlock_read().unwrap());
        drop(reading);
        is(Right::ReadWrite);
        drop(writing);
        is(Right::Read);
        drop(again);
        is(Right::None);

        let mut block = tile.alloc(1).unwrap();
        let panics = std::panic::AssertUnwindSafe(|| block.write(|bytes| bytes[1]));
        assert!(std::panic::catch_unwind(panics).is_err());
        is(Right::None);
    });
}

#[test]
fn only_a_key_keeps_other_threads_out() {
    passes_both_ways(|keys| {
        let (tile, unlocked) = (Tile::new("t", 1).unwrap(), Barrier::new(2));
        let theirs = if keys { Right::None } else { Right::ReadWrite };
        thread::scope(|scope| {
            let earlier = scope.spawn(|| (unlocked.wait(), observed(&tile)).1);
            let _guard = tile.unlock().unwrap();
            unlocked.wait();
            let heir = scope.spawn(|| (Tile::lock_inherited(), observed(&tile)).1);
            assert_eq!([earlier, heir].map(|it| it.join().unwrap()), [theirs; 2]);
        });
        assert_eq!(matches!(Tile::per_thread("t", 1), Err(Error::NoKey)), !keys);
    });
}

#[test]
fn many_tiles_share_the_keys_among_threads() {
    passes(true, || {
        let tiles = Vec::from_iter((0..100).map(|_| Tile::per_thread("t", 1).unwrap()));
        let count = |tile: &Tile, thread: usize| tile.as_ptr().wrapping_add(8 + thread);
        let work = |thread: usize| {
            for step in 0..500 {
                let index = (step * [1, 3, 7, 9][thread]) % 100;
                let _guard = tiles[index].unlock().unwrap();
                // SAFETY: this thread's own byte, in a tile that it has unlocked.
                unsafe { *count(&tiles[index], thread) += 1 };
                let other = &tiles[(index + 1 + step % 99) % 100];
                assert_eq!(observed(other), Right::None);
            }
        };
        thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        for tile in &tiles {
            let _guard = tile.unlock_read().unwrap();
            // SAFETY: the tile is unlocked.
            assert_eq!([0, 1, 2, 3].map(|it| unsafe { *count(tile, it) }), [5; 4]);
        }
    });
}

#[test]
fn with_every_key_unlocked_a_tile_is_refused_or_falls_back() {
    passes(true, || {
        let unlock = || Tile::per_thread("t", 1).unwrap().unlock();
        let mut held = Vec::from_iter(std::iter::from_fn(|| unlock().ok()).take(Key::COUNT));
        assert!(matches!(unlock(), Err(Error::NoKey)));
        let lenient = Tile::new("t", 1).unwrap();
        assert!(!lenient.unlock().unwrap().is_per_thread());
        assert_eq!(observed(&lenient), Right::None);

        let evicted = held.pop().unwrap().tile().clone();
        let guard = lenient.unlock().unwrap();
        assert!(guard.is_per_thread());
        assert_eq!(
            [&lenient, &evicted].map(observed),
            [Right::ReadWrite, Right::None]
        );
        assert!(
            held.iter()
                .all(|it| observed(it.tile()) == Right::ReadWrite)
        );
    });
}

#[test]
fn blocks_are_disjoint_zeroed_and_wiped() {
    passes_both_ways(|_| {
        let tile = Tile::new("heap", 1 << 20).unwrap();
        for _ in 0..2 {
            let sizes = [0, 1, 24, 700, 5000, 70_000].into_iter().cycle();
            let mut blocks = Vec::from_iter(sizes.map_while(|len| tile.alloc(len).ok()));
            assert!(blocks.iter().map(|it| it.len()).sum::<usize>() > 1 << 19);
            for (block, mark) in blocks.iter_mut().zip(1..) {
                assert!(block.read(|bytes| bytes.iter().all(|it| *it == 0)).unwrap());
                block.write(|bytes| bytes.fill(mark)).unwrap();
            }
            for (block, mark) in blocks.iter().zip(1..) {
                assert!(
                    block
                        .read(|bytes| bytes.iter().all(|it| *it == mark))
                        .unwrap()
                );
            }
        }
        assert!(matches!(tile.alloc(usize::MAX), Err(Error::Full { .. })));
        assert_eq!(observed(&tile), Right::None);
    });
}

#[test]
fn a_violation_is_logged_and_fatal() {
    for keys in [true, false] {
        let output = apart(keys, || {
            let tile = Tile::new("café", 1).unwrap();
            let _guard = tile.unlock_read().unwrap();
            // SAFETY: the load is allowed, and the store only faults.
            unsafe {
                tile.as_ptr()
                    .add(5)
                    .write_volatile(tile.as_ptr().read_volatile())
            };
        });
        let Some(output) = output else { continue };
        assert_eq!(output.status.signal(), Some(Signal::SIGSEGV as i32));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(stderr, "difc: tried to write tile `café` at offset 5\n");
    }
}

#[test]
fn a_bad_name_or_size_is_an_error() {
    for name in ["two\nlines", &"x".repeat(33)] {
        assert!(
            Tile::new(name, 1)
                .unwrap_err()
                .to_string()
                .contains("32 bytes")
        );
    }
    assert!(matches!(Tile::new("t", usize::MAX), Err(Error::Os(_))));
}
