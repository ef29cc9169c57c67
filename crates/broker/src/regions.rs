//! The requests about regions. The [`Run`] decides each, and here it gets its memory.

use std::io;
use std::os::fd::OwnedFd;

use difc_core::labels::Labels;
use difc_core::run::{InstanceId, Run};
use difc_guest_sys::run;
use difc_guest_sys::sys::socket::MAX_FDS;
use difc_guest_sys::wire::{Reply, Right};

use crate::answer::{Granted, Refusal, denied, done, legal, make_room, plain, plain_run};
use crate::convert::{model_right, wire_label, wire_right};
use crate::memory::RegionMemory;

/// What the requests of the instance `id` about regions work on.
pub(crate) struct Regions<'a> {
    pub run: &'a mut Run,
    pub memory: &'a mut RegionMemory,
    pub id: InstanceId,
}

impl Regions<'_> {
    pub(crate) fn named(&self, name: &str) -> Result<usize, Refusal> {
        self.memory
            .named(name)
            .map_or_else(|| denied(format!("there is no region `{name}`")), Ok)
    }

    /// The right with which it has mapped a region.
    pub(crate) fn held(&self, region: usize) -> Right {
        wire_right(self.run.instances.held(self.id, region))
    }

    /// The most that it may do to a region now.
    fn right(&self, region: usize) -> Right {
        wire_right(
            self.run
                .regions
                .right(&self.run.instances, &self.run.names, self.id, region),
        )
    }

    fn may_map(&self, region: usize, right: Right) -> Result<(), Refusal> {
        Ok(self.run.regions.may_map(
            &self.run.instances,
            &self.run.names,
            self.id,
            region,
            model_right(right),
        )?)
    }

    /// The declared regions that it maps at its start, as many from the index `from` as one answer holds.
    pub(crate) fn at_start(&mut self, from: usize) -> Granted {
        let declared = if self.run.instances.maps_lazily(self.id) {
            0
        } else {
            self.memory.len()
        };
        let rights = (from..declared).map(|region| (region, self.right(region)));
        let held = Vec::from_iter(
            rights
                .filter(|(_, right)| *right > Right::None)
                .take(MAX_FDS),
        );
        let infos = held
            .iter()
            .map(|&(region, right)| self.memory.info(region, right))
            .collect();
        let fds = held.iter().map(|&(region, right)| self.open(region, right));
        Ok((Reply::Regions(infos), fds.collect::<io::Result<_>>()?))
    }

    /// Gives it a region with the best right that it may have now.
    pub(crate) fn locate(&mut self, name: &str) -> Granted {
        let region = self.named(name)?;
        let right = self.right(region);
        // Even the size of one that was made at run time is its creator's data.
        if right == Right::None && region >= self.memory.len() {
            self.may_map(region, Right::Read)?;
        }
        self.hand_over(region, right)
    }

    pub(crate) fn map(&mut self, name: &str, right: Right) -> Granted {
        let region = self.named(name)?;
        self.may_map(region, right.max(Right::Read))?;
        self.hand_over(region, right)
    }

    pub(crate) fn map_at(&mut self, address: usize) -> Granted {
        let region = self
            .memory
            .index_at(address)
            .map(|region| (region, self.right(region)));
        region
            .filter(|(_, right)| *right > Right::None)
            .map_or_else(done, |(region, right)| self.hand_over(region, right))
    }

    /// For a right that has been allowed.
    fn hand_over(&mut self, region: usize, right: Right) -> Granted {
        let memory = (right > Right::None)
            .then(|| self.open(region, right))
            .transpose()?;
        Ok((
            Reply::Region(self.memory.info(region, right)),
            Vec::from_iter(memory),
        ))
    }

    fn open(&mut self, region: usize, right: Right) -> io::Result<OwnedFd> {
        let memory = self.memory.open(region, self.id, right)?;
        self.run
            .regions
            .hold(&mut self.run.instances, self.id, region, model_right(right));
        Ok(memory)
    }

    pub(crate) fn label(&self, region: usize) -> Granted {
        legal(region < self.memory.len() || self.held(region) > Right::None)?;
        plain(Reply::Label(wire_label(
            &self.run.regions.labels(region).ok_or(Refusal::Illegal)?,
        )))
    }

    pub(crate) fn right_of_peer(&self, peer: InstanceId, region: usize) -> Granted {
        legal(self.held(region) > Right::None)?;
        let right = wire_right(self.run.instances.held_by_peer(self.id, peer, region));
        plain(Reply::Right(if self.memory.is_per_instance(region) {
            Right::None
        } else {
            right
        }))
    }

    /// Only a writer can hold a lock, and the fate of anyone else is none of the asker's business.
    pub(crate) fn is_writer(&self, other: InstanceId, region: usize) -> Granted {
        legal(self.held(region) == Right::ReadWrite)?;
        let writes = wire_right(self.run.instances.held(other, region)) == Right::ReadWrite;
        plain(Reply::Alive(writes && !self.memory.is_per_instance(region)))
    }

    pub(crate) fn create(&mut self, labels: &Labels, size: usize, random: u64) -> Granted {
        make_room(1)?;
        self.release_unused();
        let Run {
            regions,
            instances,
            names,
            ..
        } = self.run;
        let place = |index, name: &str| self.memory.make(index, name, size).map_err(Refusal::Os);
        plain_run(run::Reply::Name(regions.create(
            instances,
            names,
            self.id,
            (labels, size),
            random,
            place,
        )?))
    }

    /// The task that erases regions which have just been destroyed.
    pub(crate) fn eraser(
        &mut self,
        destroyed: &[usize],
    ) -> impl FnOnce() -> io::Result<()> + use<> {
        let eraser = self.memory.eraser(destroyed);
        self.release_unused();
        eraser
    }

    pub(crate) fn destroyed(&self) -> Granted {
        // As many as fit a frame.
        plain(Reply::Destroyed(
            self.run
                .regions
                .destroyed_of(&self.run.instances, self.id)
                .take(4096)
                .collect(),
        ))
    }

    pub(crate) fn on_unmapped(&mut self, region: usize) {
        self.run
            .regions
            .unmap(&mut self.run.instances, self.id, region);
        self.release_unused();
    }

    pub(crate) fn release_unused(&mut self) {
        self.run
            .regions
            .release(&self.run.instances)
            .into_iter()
            .for_each(|region| self.memory.unmake(region));
    }
}
