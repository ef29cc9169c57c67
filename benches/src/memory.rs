//! The labelled heap, and tiles.

use std::hint::black_box;

use anyhow::{Context, Result};
use difc_guest::{Right, Tile};
use difc_guest_sys::sys::pages::{self, Key, Pages};

use crate::domain::launch;
use crate::{Subject, repeat};

/// Replaces the oldest of 256 live blocks with one of 16 bytes to 2 KiB, the small ones most often.
fn churn<T: 'static>(alloc: impl Fn(usize) -> Option<T> + 'static) -> Result<Subject> {
    let mut live = (0..256)
        .map(|_| alloc(16))
        .collect::<Option<Vec<T>>>()
        .context("no room")?;
    let mut step = 0_usize;
    repeat(move || {
        step += 1;
        let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        live[step % 256] =
            black_box(alloc(16 + random % (16 << ((random >> 16) % 8))).context("no room")?);
        Ok(())
    })
}

pub fn labelled() -> Result<Subject> {
    let monitor = launch("regions.heap.size = '64MiB'", "")?;
    let region = monitor.region("heap")?;
    churn(move |len| {
        let _running = &monitor;
        region.alloc(len).ok()
    })
}

pub fn malloc() -> Result<Subject> {
    churn(|len| Some(Vec::<u8>::with_capacity(len)))
}

/// Unlocks, stores a byte, and locks again. So do the two baselines.
pub fn tile() -> Result<Subject> {
    let mut block = Tile::new("bench", 1)?.alloc(1)?;
    repeat(move || Ok(block.write(|bytes| bytes[0] = black_box(1))?))
}

pub fn raw_key() -> Result<Subject> {
    let (page, key) = (
        Pages::new(1)?,
        Key::allocate().context("this machine has no protection keys")?,
    );
    page.protect(Right::ReadWrite, Some(key))?;
    let bits = key.bits(Right::ReadWrite);
    repeat(move || {
        pages::set_thread_rights(bits, bits);
        // SAFETY: the page is unlocked.
        unsafe { page.as_ptr().write_volatile(1) };
        pages::set_thread_rights(bits, 0);
        Ok(())
    })
}

pub fn mprotect() -> Result<Subject> {
    let page = Pages::new(1)?;
    repeat(move || {
        page.protect(Right::ReadWrite, None)?;
        // SAFETY: the page is writable.
        unsafe { page.as_ptr().write_volatile(1) };
        Ok(page.protect(Right::None, None)?)
    })
}
