//! The regions that this process has mapped.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use difc_guest_sys::sys::memory::{Mapping, Window};
use difc_guest_sys::wire::{Reply, Request, Right};

use crate::control::{Control, unexpected};
use crate::{Error, Region, Result};

#[derive(Debug)]
pub(crate) struct Regions {
    pub(crate) control: Arc<Control>,
    table: OnceLock<Table>,
}

#[derive(Debug)]
struct Table {
    by_address: Vec<Region>,
    by_name: HashMap<String, Region>,
}

impl Regions {
    /// A guest's, all mapped now, so that a pointer from a peer works without a look-up.
    pub(crate) fn in_window(control: Control) -> Result<Self> {
        let window = Window::reserve(control.window.clone())?;
        let control = Arc::new(control);
        Ok(Self {
            table: Table::map(&control, Some(window))?.into(),
            control,
        })
    }

    /// A host's, mapped on first use.
    pub(crate) fn anywhere(control: Control) -> Self {
        Self {
            control: Arc::new(control),
            table: OnceLock::new(),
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

    pub(crate) fn named(&self, name: &str) -> Result<Region> {
        if let Some(region) = self.table()?.by_name.get(name) {
            return Ok(region.clone());
        }
        match self
            .control
            .ask(&Request::Locate {
                name: name.to_owned(),
            })?
            .0
        {
            Reply::Region(info) => Ok(Region::new(self.control.clone(), info, None)),
            _ => Err(unexpected()),
        }
    }

    /// The readable region that guests have at `address`. The byte after a region counts as its
    /// own, since an empty buffer may start there.
    #[inline]
    pub(crate) fn at(&self, address: usize) -> Result<&Region> {
        let regions = &self.table()?.by_address;
        let below = &regions[..regions.partition_point(|region| region.info().address <= address)];
        let holds = |region: &&Region| address - region.info().address <= region.info().len;
        below.last().filter(holds).ok_or(Error::BadAddress)
    }
}

impl Table {
    fn map(control: &Arc<Control>, mut window: Option<Window>) -> Result<Self> {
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
