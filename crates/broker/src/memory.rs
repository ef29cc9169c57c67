//! The memory of regions, where it lies, and which instance's arena has which part.

use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use difc_core::Verified;
use difc_core::run::InstanceId;
use difc_guest_sys::extents::Extents;
use difc_guest_sys::sys::memory;
use difc_guest_sys::wire::{RegionInfo, Right, unit_size};
use difc_sandbox::deferred_close::Memory;
use difc_sandbox::files::own_link;
use nix::fcntl::{FallocateFlags, fallocate};

/// The largest page size. Regions start at multiples of it, and at least this much lies between.
const ALIGNMENT: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct RegionMemory {
    spec: Verified,
    by_name: HashMap<String, usize>,
    /// By index, the addresses at which guests map each.
    addresses: Vec<Range<usize>>,
    /// By index, the names and addresses of those that were made at run time.
    made: BTreeMap<usize, (String, Range<usize>)>,
    /// The addresses that are left for them, in units of [`ALIGNMENT`].
    spare: Extents,
    start: usize,
    /// By index and, for a region per instance, by instance. Each is made when first needed.
    stores: HashMap<(usize, Option<InstanceId>), Store>,
}

#[derive(Debug)]
struct Store {
    /// Absent once the region is destroyed.
    memory: Option<Memory>,
    unclaimed: Extents,
    arenas: HashMap<InstanceId, Extents>,
}

impl RegionMemory {
    /// `sizes` are those of the declared regions. `None` if they do not fit the address space.
    pub(crate) fn new(spec: &Verified, sizes: &[usize]) -> Option<Self> {
        let (addresses, rest) = lay_out(sizes)?;
        let mut spare = Extents::default();
        spare.insert(rest.start / ALIGNMENT..rest.end / ALIGNMENT);
        Some(Self {
            spec: spec.clone(),
            by_name: spec
                .regions
                .iter()
                .map(|region| region.name.value.clone())
                .zip(0..)
                .collect(),
            start: addresses.first().map_or(rest.start, |first| first.start),
            addresses,
            made: BTreeMap::new(),
            spare,
            stores: HashMap::new(),
        })
    }

    /// How many the policy declares.
    pub(crate) fn len(&self) -> usize {
        self.spec.regions.len()
    }

    pub(crate) fn window(&self) -> Range<usize> {
        let ends = self.addresses.first().zip(self.addresses.last());
        ends.map_or(self.start..self.start, |(first, last)| {
            first.start..last.end.next_multiple_of(ALIGNMENT) + ALIGNMENT
        })
    }

    pub(crate) fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The name of the region that holds an address, and the offset in it.
    pub(crate) fn at(&self, address: usize) -> Option<(String, usize)> {
        let (name, addresses) = self.place(self.index_at(address)?);
        (addresses.contains(&address)).then(|| (name.to_owned(), address - addresses.start))
    }

    /// The region that holds an address, or ends just before it.
    pub(crate) fn index_at(&self, address: usize) -> Option<usize> {
        let declared = self.addresses.partition_point(|range| range.end < address);
        let candidates = (declared..self.len())
            .take(1)
            .chain(self.made.keys().copied());
        candidates.into_iter().find(|index| {
            let addresses = self.place(*index).1;
            (addresses.start..=addresses.end).contains(&address)
        })
    }

    fn place(&self, index: usize) -> (&str, &Range<usize>) {
        match self.made.get(&index) {
            Some((name, addresses)) => (name, addresses),
            None => (&self.spec.regions[index].name, &self.addresses[index]),
        }
    }

    /// Finds addresses for a new region.
    pub(crate) fn make(&mut self, index: usize, name: &str, len: usize) -> io::Result<()> {
        let units = self.spare.take(units_for(len)).ok_or(nix::Error::ENOMEM)?;
        let start = units.start * ALIGNMENT;
        self.made
            .insert(index, (name.to_owned(), start..start + len));
        self.by_name.insert(name.to_owned(), index);
        Ok(())
    }

    /// Forgets a region that was made at run time, and that nobody has mapped.
    pub(crate) fn unmake(&mut self, index: usize) {
        if let Some((name, addresses)) = self.made.remove(&index) {
            let start = addresses.start / ALIGNMENT;
            self.spare.insert(start..start + units_for(addresses.len()));
            self.by_name.remove(&name);
            self.stores.remove(&(index, None));
        }
    }

    /// What zeroes these regions and frees their pages, which takes seconds for the largest.
    pub(crate) fn eraser(&mut self, regions: &[usize]) -> impl FnOnce() -> io::Result<()> + use<> {
        let part = |index: &usize| {
            let memory = self.stores.get_mut(&(*index, None))?.memory.take()?;
            Some((
                memory,
                self.place(*index).1.len().next_multiple_of(ALIGNMENT),
            ))
        };
        let parts = Vec::from_iter(regions.iter().filter_map(part));
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        move || {
            parts.into_iter().try_for_each(|(memory, len)| {
                let len = i64::try_from(len).map_err(io::Error::other)?;
                Ok(fallocate(&*memory, punch, 0, len)?)
            })
        }
    }

    pub(crate) fn is_per_instance(&self, index: usize) -> bool {
        self.spec
            .regions
            .get(index)
            .is_some_and(|region| region.per_instance)
    }

    pub(crate) fn info(&self, index: usize, right: Right) -> RegionInfo {
        let (name, addresses) = self.place(index);
        let name = name.to_owned();
        RegionInfo {
            index,
            name,
            address: addresses.start,
            len: addresses.len(),
            right,
        }
    }

    fn store(&mut self, index: usize, instance: InstanceId) -> io::Result<&mut Store> {
        let (len, private) = (self.place(index).1.len(), self.is_per_instance(index));
        Ok(
            match self.stores.entry((index, private.then_some(instance))) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut unclaimed = Extents::default();
                    unclaimed.insert(0..len / unit_size(len));
                    entry.insert(Store {
                        memory: Some(Memory::new(memory::create("difc-region", len)?)),
                        unclaimed,
                        arenas: HashMap::new(),
                    })
                }
            },
        )
    }

    /// A descriptor through which the kernel allows `right` and no more.
    ///
    /// Each reader gets a description of its own, since a shared one's offset and flags would carry
    /// data between readers. Writers, who can reach each other anyway, share the monitor's.
    pub(crate) fn open(
        &mut self,
        index: usize,
        instance: InstanceId,
        right: Right,
    ) -> io::Result<OwnedFd> {
        let memory = self
            .store(index, instance)?
            .memory
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?;
        let file = if right == Right::ReadWrite {
            memory.try_clone()
        } else {
            File::open(own_link(memory.as_fd()))
        };
        file.map(Into::into)
    }

    pub(crate) fn claim(
        &mut self,
        index: usize,
        instance: InstanceId,
        need: usize,
        want: usize,
    ) -> io::Result<Option<Range<usize>>> {
        let store = self.store(index, instance)?;
        let units = store
            .unclaimed
            .take(want)
            .or_else(|| store.unclaimed.take(need));
        Ok(units.inspect(|units| {
            store
                .arenas
                .entry(instance)
                .or_default()
                .insert(units.clone())
        }))
    }

    /// False if the instance's arena does not have all of `units`.
    pub(crate) fn release(
        &mut self,
        index: usize,
        instance: InstanceId,
        units: Range<usize>,
    ) -> bool {
        let Ok(store) = self.store(index, instance) else {
            return false;
        };
        let owned = store
            .arenas
            .get_mut(&instance)
            .is_some_and(|arena| arena.remove(units.clone()));
        if owned {
            store.unclaimed.insert(units);
        }
        owned
    }

    pub(crate) fn forget_private(&mut self, instance: InstanceId) {
        self.stores.retain(|(_, owner), _| *owner != Some(instance));
    }

    pub(crate) fn free_arenas(&mut self, instance: InstanceId) {
        for store in self.stores.values_mut() {
            let mut arena = store.arenas.remove(&instance).unwrap_or_default();
            while let Some(units) = arena.take_longest() {
                store.unclaimed.insert(units);
            }
        }
    }
}

/// Whether regions of these sizes fit the address space.
pub fn regions_fit(sizes: &[usize]) -> bool {
    lay_out(sizes).is_some()
}

/// How many units of addresses a region takes, with the gap that follows it.
fn units_for(len: usize) -> usize {
    len.div_ceil(ALIGNMENT) + 1
}

/// Places regions from a random address that no fresh process uses: just above the middle of the
/// address space, which is far below both programs and the kernel's choices for `mmap`.
/// Also gives the addresses that are left.
fn lay_out(sizes: &[usize]) -> Option<(Vec<Range<usize>>, Range<usize>)> {
    let top = (&raw const sizes).addr().next_power_of_two();
    let (floor, spread) = (top / 2, top / 16);
    let mut next = floor
        + usize::try_from(RandomState::new().hash_one(0)).ok()? % spread / ALIGNMENT * ALIGNMENT;
    let limit = next + spread;
    let place = |size: &usize| {
        let addresses = next..next.checked_add(*size).filter(|end| *end <= limit)?;
        next = addresses.end.next_multiple_of(ALIGNMENT) + ALIGNMENT;
        Some(addresses)
    };
    let placed = sizes.iter().map(place).collect::<Option<_>>()?;
    Some((placed, next.min(limit)..limit))
}
