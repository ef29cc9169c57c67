//! The memory of regions, where it lies, and which instance's arena has which part.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use difc_guest_sys::extents::Extents;
use difc_guest_sys::sys::memory;
use difc_guest_sys::wire::{RegionInfo, Right, unit_size};
use difc_policy::{Diagnostic, Name, Region};

use super::mirror::Mirror;
use super::rights::in_memory;
use crate::error::{Error, ErrorKind};
use crate::resolve::{Place, own_link};

/// The largest page size. Regions start at multiples of it, and at least this much lies between.
const ALIGNMENT: usize = 64 << 10;

/// A region of the policy, with its file held open.
#[derive(Debug)]
pub(crate) struct RegionPlan {
    pub name: Name,
    pub size: Option<usize>,
    pub per_instance: bool,
    /// With whether some domain may write the region.
    pub file: Option<(Arc<Place>, bool)>,
}

impl RegionPlan {
    pub(crate) fn new(region: &Region, file: Option<(Arc<Place>, bool)>) -> Self {
        let size = region.size.map(|size| in_memory(size.value));
        Self {
            name: region.name.clone(),
            size,
            per_instance: region.per_instance.value,
            file,
        }
    }
}

#[derive(Debug)]
pub(super) struct Regions {
    plans: Arc<[RegionPlan]>,
    by_name: HashMap<String, usize>,
    /// By index, the addresses at which guests map each.
    addresses: Vec<Range<usize>>,
    /// By index and, for a region per instance, by instance. Each is made when first needed.
    stores: HashMap<(usize, Option<u64>), Store>,
    mirrors: Vec<(usize, Mirror)>,
}

#[derive(Debug)]
struct Store {
    memory: File,
    unclaimed: Extents,
    arenas: HashMap<u64, Extents>,
}

impl Regions {
    pub(super) fn new(plans: &Arc<[RegionPlan]>) -> Result<Self, Error> {
        let mut mirrors = Vec::new();
        let mut sizes = Vec::new();
        for (index, plan) in plans.iter().enumerate() {
            let mirror = plan
                .file
                .as_ref()
                .map(|(file, written)| Mirror::open(plan, file, *written))
                .transpose()?;
            sizes.extend(mirror.as_ref().map(Mirror::len).or(plan.size));
            mirrors.extend(mirror.map(|mirror| (index, mirror)));
        }
        let mut this = Self {
            plans: Arc::clone(plans),
            by_name: plans
                .iter()
                .map(|plan| plan.name.value.clone())
                .zip(0..)
                .collect(),
            addresses: lay_out(&sizes).ok_or_else(|| {
                Error::new(
                    ErrorKind::Unsupported,
                    Diagnostic::error("the regions do not fit the address space"),
                )
            })?,
            stores: HashMap::new(),
            mirrors: Vec::new(),
        };
        for (index, mut mirror) in mirrors {
            let loaded = this
                .store(index, 0)
                .and_then(|store| mirror.load(&store.memory));
            loaded.map_err(|error| {
                Error::cannot(format!("load region `{}`", plans[index].name.value), error)
            })?;
            this.mirrors.push((index, mirror));
        }
        Ok(this)
    }

    pub(super) fn len(&self) -> usize {
        self.plans.len()
    }

    pub(super) fn window(&self) -> Range<usize> {
        let ends = self.addresses.first().zip(self.addresses.last());
        ends.map_or(0..0, |(first, last)| {
            first.start..last.end.next_multiple_of(ALIGNMENT) + ALIGNMENT
        })
    }

    pub(super) fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The name of the region that holds an address, and the offset in it.
    pub(super) fn at(&self, address: usize) -> Option<(String, usize)> {
        let index = self.addresses.partition_point(|range| range.end <= address);
        let offset = address.checked_sub(self.addresses.get(index)?.start)?;
        Some((self.plans[index].name.value.clone(), offset))
    }

    pub(super) fn is_per_instance(&self, index: usize) -> bool {
        self.plans[index].per_instance
    }

    pub(super) fn info(&self, index: usize, right: Right) -> RegionInfo {
        let (name, addresses) = (self.plans[index].name.value.clone(), &self.addresses[index]);
        RegionInfo {
            index,
            name,
            address: addresses.start,
            len: addresses.len(),
            right,
        }
    }

    fn store(&mut self, index: usize, instance: u64) -> io::Result<&mut Store> {
        let len = self.addresses[index].len();
        Ok(
            match self
                .stores
                .entry((index, self.plans[index].per_instance.then_some(instance)))
            {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let mut unclaimed = Extents::default();
                    unclaimed.insert(0..len / unit_size(len));
                    entry.insert(Store {
                        memory: memory::create("difc-region", len)?,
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
    pub(super) fn open(
        &mut self,
        index: usize,
        instance: u64,
        right: Right,
    ) -> io::Result<OwnedFd> {
        let memory = &self.store(index, instance)?.memory;
        let file = if right == Right::ReadWrite {
            memory.try_clone()
        } else {
            File::open(own_link(memory.as_fd()))
        };
        file.map(Into::into)
    }

    pub(super) fn claim(
        &mut self,
        index: usize,
        instance: u64,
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
    pub(super) fn release(&mut self, index: usize, instance: u64, units: Range<usize>) -> bool {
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

    pub(super) fn forget_private(&mut self, instance: u64) {
        self.stores.retain(|(_, owner), _| *owner != Some(instance));
    }

    pub(super) fn free_arenas(&mut self, instance: u64) {
        for store in self.stores.values_mut() {
            let mut arena = store.arenas.remove(&instance).unwrap_or_default();
            while let Some(units) = arena.take_longest() {
                store.unclaimed.insert(units);
            }
        }
    }

    /// Saves every region that has a file, once, and gives the first failure.
    pub(super) fn save(&mut self) -> Result<(), Error> {
        let saved = self.mirrors.drain(..).map(|(index, mirror)| {
            let saved = mirror.save(&self.stores[&(index, None)].memory);
            saved.map_err(|error| {
                Error::cannot(
                    format!("save region `{}`", self.plans[index].name.value),
                    error,
                )
            })
        });
        saved.fold(Ok(()), Result::and)
    }
}

/// Places regions from a random address that no fresh process uses: just above the middle of the
/// address space, which is far below both programs and the kernel's choices for `mmap`.
fn lay_out(sizes: &[usize]) -> Option<Vec<Range<usize>>> {
    let top = (&raw const sizes).addr().next_power_of_two();
    let (floor, spread) = (top / 2, top / 16);
    let mut next =
        floor + in_memory(RandomState::new().hash_one(0)) % spread / ALIGNMENT * ALIGNMENT;
    let limit = next + spread;
    let place = |size: &usize| {
        let addresses = next..next.checked_add(*size).filter(|end| *end <= limit)?;
        next = addresses.end.next_multiple_of(ALIGNMENT) + ALIGNMENT;
        Some(addresses)
    };
    sizes.iter().map(place).collect()
}
