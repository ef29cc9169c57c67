//! The regions that this process has mapped.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use difc_guest_sys::run;
use difc_guest_sys::sys::forks::PerProcess;
use difc_guest_sys::sys::memory::{Mapping, Window};
use difc_guest_sys::wire::{Reply, Request, Right};

use super::region::Tenure;
use super::{Loan, report_violations};
use crate::control::{Control, unexpected};
use crate::{Error, Region, Result, background, lock};

#[derive(Debug)]
pub(crate) struct Regions {
    pub(crate) control: Arc<Control>,
    table: OnceLock<Table>,
    later: Mutex<Later>,
    /// Held from asking for a region until it is mapped, and while destroyed ones are forgotten.
    fetching: PerProcess<Mutex<()>>,
    /// The end of the highest region that is known.
    watched: AtomicUsize,
}

/// The regions that were mapped when they were asked for.
#[derive(Debug, Default)]
struct Later {
    /// Absent in a host.
    window: Option<Window>,
    by_address: BTreeMap<usize, Region>,
    by_name: HashMap<String, Region>,
}

#[derive(Debug)]
struct Table {
    by_address: Vec<Region>,
    by_name: HashMap<String, Region>,
}

impl Regions {
    /// A guest's. Those that the monitor offers are mapped now, so that a pointer from a peer works
    /// without a look-up.
    pub(crate) fn in_window(control: Control) -> Result<Self> {
        let mut window = Window::reserve(control.window.clone())?;
        let control = Arc::new(control);
        Ok(Self {
            table: Table::map(&control, Some(&mut window))?.into(),
            later: Mutex::new(Later {
                window: Some(window),
                ..Later::default()
            }),
            fetching: PerProcess::default(),
            watched: control.window.end.into(),
            control,
        })
    }

    /// A host's, mapped on first use.
    pub(crate) fn anywhere(control: Control) -> Self {
        Self {
            control: Arc::new(control),
            table: OnceLock::new(),
            later: Mutex::default(),
            fetching: PerProcess::default(),
            watched: 0.into(),
        }
    }

    #[inline]
    fn table(&self) -> Result<&Table> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let table = Table::map(&self.control, None)?;
        Ok(self.table.get_or_init(|| table))
    }

    /// Keeps what is mapped as it is, until the result is dropped.
    pub(crate) fn hold_table(&self) -> impl Sized {
        lock(&self.later)
    }

    /// The loan of a message whose pointers are not known: any memory that this instance has.
    pub(crate) fn lend_all(&self) -> Loan {
        let later = lock(&self.later);
        let first = self
            .table
            .get()
            .into_iter()
            .flat_map(|table| &table.by_address);
        let regions = Vec::from_iter(first.chain(later.by_address.values()));
        Loan {
            blocks: regions.iter().flat_map(|region| region.pin_all()).collect(),
            is_passed_on: !regions.is_empty(),
        }
    }

    /// Whether a fault at `address` is a violation. Async-signal-safe.
    pub(crate) fn watches(&self, address: usize) -> bool {
        (self.control.window.start..self.watched.load(Ordering::Relaxed)).contains(&address)
    }

    /// For a region that a peer has told of.
    pub(crate) fn expect(&self, addresses: &std::ops::Range<usize>) -> Result<()> {
        report_violations()?;
        self.watched.fetch_max(addresses.end, Ordering::Relaxed);
        match self.at(addresses.start) {
            Err(Error::BadAddress) => Ok(()),
            result => result.map(drop),
        }
    }

    pub(crate) fn named(&self, name: &str) -> Result<Region> {
        // Only the monitor knows whether a lesser right has grown with a change of label, or a region has been destroyed.
        if let Some(region) = self
            .known(name)?
            .filter(|region| region.right() == Right::ReadWrite && region.tenure().is_none())
        {
            return Ok(region);
        }
        let name = name.to_owned();
        self.fetch(&Request::Locate { name })?
            .ok_or_else(unexpected)
    }

    fn known(&self, name: &str) -> Result<Option<Region>> {
        let first = self.table()?.by_name.get(name);
        Ok(lock(&self.later).by_name.get(name).or(first).cloned())
    }

    /// Asks for a region and maps it, unless it is mapped with that right already.
    pub(crate) fn fetch(&self, request: &Request) -> Result<Option<Region>> {
        background::may_wait()?;
        let turn = lock(self.fetching.get());
        let (Reply::Region(info), mut fds) = self.control.ask(request)? else {
            return Ok(None);
        };
        let known = self.known(&info.name)?;
        if known
            .as_ref()
            .is_some_and(|region| region.right() >= info.right)
        {
            return Ok(known);
        }
        let Some(memory) = fds.pop() else {
            return Ok(Some(Region::new(self.control.clone(), info, None)));
        };
        let writable = info.right == Right::ReadWrite;
        let mut later = lock(&self.later);
        let mapping = match &mut later.window {
            Some(window) => {
                report_violations()?;
                (self.watched).fetch_max(info.address + info.len, Ordering::Relaxed);
                window.add(info.address, memory, info.len, writable)?
            }
            None => Mapping::new(memory, info.len, writable)?,
        };
        let new = || {
            Arc::new(Tenure {
                control: self.control.clone(),
                index: info.index,
                is_kept: false.into(),
            })
        };
        let tenure = info.name.starts_with('#').then(|| {
            known
                .and_then(|known| known.tenure().cloned())
                .unwrap_or_else(new)
        });
        let region = Region::held(self.control.clone(), info, Some(mapping), tenure);
        later.by_name.insert(region.name().into(), region.clone());
        later
            .by_address
            .insert(region.info().address, region.clone());
        drop((later, turn));
        // Nothing tells a process that a region is destroyed, so each that it maps makes it ask.
        if region.tenure().is_some() {
            self.forget_destroyed()?;
        }
        Ok(Some(region))
    }

    /// Lets the destroyed regions be unmapped with their last handles.
    pub(crate) fn forget_destroyed(&self) -> Result<()> {
        let _turn = lock(self.fetching.get());
        let (Reply::Destroyed(destroyed), _) = self.control.ask(&Request::Destroyed)? else {
            return Err(unexpected());
        };
        let is_over = |region: &Region| {
            region.tenure().is_some_and(|tenure| {
                destroyed.binary_search(&tenure.index).is_ok()
                    && !tenure.is_kept.load(Ordering::Relaxed)
            })
        };
        let mut later = lock(&self.later);
        let over = Vec::from_iter(later.by_name.extract_if(|_, region| is_over(region)));
        later.by_address.retain(|_, region| !is_over(region));
        // Unmapping can take long.
        drop(later);
        drop(over);
        Ok(())
    }

    /// The readable region that guests have at `address`, which is mapped now if it has to be.
    #[inline]
    pub(crate) fn at(&self, address: usize) -> Result<Cow<'_, Region>> {
        let regions = &self.table()?.by_address;
        let below = &regions[..regions.partition_point(|region| region.info().address <= address)];
        match below.last().filter(|region| holds(region, address)) {
            Some(region) => Ok(Cow::Borrowed(region)),
            None => self.later_at(address).map(Cow::Owned),
        }
    }

    fn later_at(&self, address: usize) -> Result<Region> {
        let later = lock(&self.later);
        let below = later.by_address.range(..=address).next_back();
        if let Some((_, region)) = below.filter(|(_, region)| holds(region, address)) {
            return Ok(region.clone());
        }
        drop(later);
        let request = Request::Run(run::Request::MapAt { address });
        self.fetch(&request)?.ok_or(Error::BadAddress)
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        // The loans hold regions, which hold the control socket, which holds the loans.
        self.control.abandoned().clear();
    }
}

/// For an address at or above its start. The byte after a region counts as its own, since an empty
/// buffer may start there.
#[inline]
fn holds(region: &Region, address: usize) -> bool {
    address - region.info().address <= region.info().len
}

impl Table {
    fn map(control: &Arc<Control>, mut window: Option<&mut Window>) -> Result<Self> {
        let mut by_address: Vec<Region> = Vec::new();
        while !control.window.is_empty() {
            let from = by_address
                .last()
                .map_or(0, |region| region.info().index + 1);
            let (Reply::Regions(batch), fds) = control.ask(&Request::Regions { from })? else {
                return Err(unexpected());
            };
            if batch.is_empty() {
                break;
            }
            for (info, memory) in batch.into_iter().zip(fds) {
                let writable = info.right == Right::ReadWrite;
                let mapping = match &mut window {
                    Some(window) => window.map(info.address, memory, info.len, writable)?,
                    None => Mapping::new(memory, info.len, writable)?,
                };
                by_address.push(Region::new(control.clone(), info, Some(mapping)));
            }
        }
        let named = |region: &Region| (region.name().to_owned(), region.clone());
        Ok(Self {
            by_name: by_address.iter().map(named).collect(),
            by_address,
        })
    }
}
