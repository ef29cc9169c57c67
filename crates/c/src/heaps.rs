//! Allocating by label: the regions that are made for it, and those of other threads that this one knows of.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use difc_guest::__private::HeldAcrossForks;
use difc_guest::{Error, Label, Region, Right, runtime};

use crate::labels::{CLabel, label_from};
use crate::status::{Outcome, pointer};

/// The size of a label's first region. Only the pages in use cost memory.
const FIRST_SIZE: usize = 32 << 20;

#[derive(Debug)]
struct Heaps {
    /// The regions that this instance has made, the oldest first.
    own: Vec<(Label, Region)>,
    /// The addresses of others, each with the instance that told of it.
    known: Vec<(u64, Range<usize>)>,
}

static HEAPS: Mutex<Heaps> = Mutex::new(Heaps {
    own: Vec::new(),
    known: Vec::new(),
});

/// Never held while the monitor is asked.
fn heaps() -> MutexGuard<'static, Heaps> {
    static LOCK: HeldAcrossForks = HeldAcrossForks::new(|| Box::new(HEAPS.lock()));
    LOCK.register();
    HEAPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Allocates in the newest region of this label that has room, or else in a new one of twice the size.
fn allocate(
    mut label: Label,
    size: usize,
    alloc: impl Fn(&Region) -> difc_guest::Result<*mut u8>,
) -> Outcome<*mut u8> {
    for names in [
        &mut label.categories,
        &mut label.secrecy,
        &mut label.integrity,
    ] {
        names.sort_unstable();
        names.dedup();
    }
    let regions = Vec::from_iter(
        heaps()
            .own
            .iter()
            .filter(|(other, _)| *other == label)
            .map(|(_, region)| region.clone()),
    );
    for region in regions.iter().rev() {
        match alloc(region) {
            Err(Error::Full { .. }) => {}
            result => return Ok(result?),
        }
    }
    let grown = regions
        .last()
        .map_or(FIRST_SIZE, |last| last.size().saturating_mul(2));
    let runtime = runtime()?;
    let name = runtime.create_region(grown.max(size.saturating_add(FIRST_SIZE)), &label)?;
    // It may be allowed to write under a label and not to read, which no mapping can express.
    let region = runtime
        .map_region(&name, Right::ReadWrite)
        .inspect_err(|_| _ = runtime.destroy_region(&name))?;
    heaps().own.push((label, region.clone()));
    Ok(alloc(&region)?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_label_malloc(size: usize, label: Option<&CLabel>) -> *mut u8 {
    let alloc = |region: &Region| Ok(region.as_ptr().wrapping_add(region.alloc_offset(size)?));
    // SAFETY: difc.h asks for a label.
    pointer(|| allocate(unsafe { label_from(label) }?, size, alloc))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn difc_label_calloc(
    count: usize,
    size: usize,
    label: Option<&CLabel>,
) -> *mut u8 {
    let size = count.saturating_mul(size);
    let alloc = |region: &Region| Ok(region.alloc_zeroed(size)?.leak().as_ptr());
    // SAFETY: difc.h asks for a label.
    pointer(|| allocate(unsafe { label_from(label) }?, size, alloc))
}

/// The addresses of the regions that this instance has made.
pub(crate) fn own() -> Vec<Range<usize>> {
    let addresses = |region: &Region| region.address()..region.address() + region.size();
    heaps()
        .own
        .iter()
        .map(|(_, region)| addresses(region))
        .collect()
}

/// Those, and all that it has learnt of.
pub(crate) fn all() -> Vec<Range<usize>> {
    let mut all = own();
    all.extend(heaps().known.iter().map(|(_, addresses)| addresses.clone()));
    all
}

/// Maps those of another instance's regions that this one may read, so that pointers into them work at once.
pub(crate) fn learn(teller: u64, regions: Vec<Range<usize>>) -> Outcome<()> {
    for addresses in regions {
        difc_guest::__private::expect_region(&addresses)?;
        heaps().known.push((teller, addresses));
    }
    Ok(())
}

pub(crate) fn forget(teller: u64) {
    heaps().known.retain(|(other, _)| *other != teller);
}

/// Destroys its own regions. They would otherwise last, and count against a quota, while anyone had them mapped.
pub(crate) fn destroy_own() -> Outcome<()> {
    let (runtime, own) = (runtime()?, std::mem::take(&mut heaps().own));
    own.iter()
        .for_each(|(_, region)| _ = runtime.destroy_region(region.name()));
    Ok(())
}
