//! The part of the request table that is about labels at run time. [`Run`](difc_core::run::Run)
//! decides each of these; here they get their descriptors.

use std::io;

use difc_core::run::{self, Delivery, Kind};
use difc_guest_sys::bell;
use difc_guest_sys::run::{Action, End, MAX_MESSAGE, Reply, Request};
use difc_guest_sys::wire::{self, Right};
use difc_policy::{Labels, Name};

use super::table::{Granted, Refusal, legal, plain};
use super::{Broker, Finding, Party, record};
use difc_sandbox::limits;

impl From<run::Refusal> for Refusal {
    fn from(refusal: run::Refusal) -> Self {
        match refusal {
            run::Refusal::Quota(why) => Self::Quota(why),
            other => Self::Denied(other.to_string()),
        }
    }
}

pub(super) fn answer(reply: Reply) -> Granted {
    plain(wire::Reply::Run(reply))
}

pub(super) fn done() -> Granted {
    answer(Reply::Done)
}

impl Broker {
    /// `None` if the answer comes later.
    pub(super) fn decide_run(
        &mut self,
        id: u64,
        party: Party,
        request: Request,
    ) -> Option<Granted> {
        let act = record::act_of(&request);
        let granted = match request {
            Request::Spawn { domain, options } => Err(self.wish(id, &domain, options).err()?),
            Request::FileLabel { path } => Err(self.file_label(id, &path).err()?),
            Request::OpenFile { path, mode } => {
                Err(self.open_file(id, (&path, mode), act.clone()).err()?)
            }
            Request::DestroyRegion { name } => Err(self.destroy_region(id, &name).err()?),
            Request::DestroyTag { tag } => Err(self.destroy_tag(id, &tag).err()?),
            request => self.decide_now(id, party, request),
        };
        if let Some(act) = act {
            self.record(id, act, granted.as_ref().err());
        }
        Some(granted)
    }

    fn decide_now(&mut self, id: u64, party: Party, request: Request) -> Granted {
        match request {
            Request::CreateTag => return self.create(id, Kind::Tag),
            Request::CreateCategory { secrecy: true } => return self.create(id, Kind::Secrecy),
            Request::CreateCategory { .. } => return self.create(id, Kind::Integrity),
            Request::Standing { instance } => {
                if instance != id {
                    self.run.may_control(id, instance)?;
                }
                let (labels, privileges) = self.run.describe(self.run.standing(instance)?);
                return standing(&labels, privileges);
            }
            Request::SetLabel { label } => self.run.set_label(id, &labels_of(label))?,
            Request::Drop { privileges } => self.run.drop_privileges(id, &privileges)?,
            Request::Pass {
                instance,
                capabilities,
            } => self.run.pass(id, instance, &capabilities)?,
            Request::Assign {
                instance,
                label,
                capabilities,
            } => {
                (self.run).assign(id, instance, &labels_of(label), &capabilities)?;
            }
            Request::Instances { domain } => {
                let instances = self.run.instances_of(id, self.domain_named(&domain)?)?;
                return answer(Reply::Instances(instances));
            }
            Request::End { instance } => {
                if !self.is_parent(id, instance) {
                    self.run.may_control(id, instance)?;
                }
                self.findings.push((instance, Finding::Dismissed));
            }
            Request::Restore { instance } => {
                self.run.may_control(id, instance)?;
                self.restore(instance).map_err(Refusal::Denied)?;
            }

            Request::Stage { offset, bytes } => return self.stage(id, offset, &bytes),
            Request::Spawn { .. }
            | Request::DestroyRegion { .. }
            | Request::DestroyTag { .. }
            | Request::FileLabel { .. }
            | Request::OpenFile { .. } => {
                return Err(Refusal::Illegal);
            }
            Request::Join { instance } => return self.join(id, instance),
            Request::Abandon { instance } => {
                legal(self.is_parent(id, instance))?;
                self.abandon(instance);
            }
            Request::Callee { instance } => return self.entries_of(party, instance),
            Request::Connect { instance } => return self.connect_to(id, party, instance),

            Request::CreateRegion { label, size } => {
                make_room(1)?;
                self.release_regions();
                let place =
                    |index, name: &str| self.regions.make(index, name, size).map_err(Refusal::Os);
                let name =
                    (self.run).create_region(id, (&labels_of(label), size), random()?, place);
                return answer(Reply::Name(name?));
            }
            Request::Map { name, right } => {
                let region = self.region_named(&name)?;
                self.run
                    .may_map(id, region, model_right(right.max(Right::Read)))?;
                return self.hand_over(id, region, right);
            }
            Request::MapAt { address } => {
                let region = self.regions.index_at(address);
                let region = region.map(|it| (it, wire_right(self.run.right(id, it))));
                if let Some((region, right)) = region.filter(|(_, right)| *right > Right::None) {
                    return self.hand_over(id, region, right);
                }
            }
            Request::Limit { tag, ceiling } => {
                self.run.set_ceiling(id, &tag, model_right(ceiling))?
            }
            Request::Lend { tag, instance } => self.run.lend(id, &tag, instance)?,

            Request::CreateCommunicator { two_way } => {
                return answer(Reply::Name(self.run.create_communicator(
                    id,
                    two_way,
                    random()?,
                )?));
            }
            Request::Communicate { name, end, action } => {
                return self.communicate(id, name, end, action);
            }
        }
        done()
    }

    fn create(&mut self, id: u64, kind: Kind) -> Granted {
        answer(Reply::Name(self.run.create(id, kind, random()?)?))
    }

    fn communicate(&mut self, id: u64, name: String, end: End, action: Action) -> Granted {
        let end = match end {
            End::Write => run::End::Write,
            End::Read => run::End::Read,
        };
        match action {
            Action::Open => {
                make_room(2)?;
                let (bell, listener) = bell::pair()?;
                self.run.open_end(id, &name, end)?;
                self.bells.insert((name, end), (id, bell));
                return Ok((wire::Reply::Run(Reply::Done), vec![listener.0]));
            }
            Action::Send(message) => {
                legal(message.len() <= MAX_MESSAGE)?;
                self.run.send(id, &name, end, message)?;
            }
            Action::Receive => match self.run.receive(id, &name, end)? {
                Delivery::Message(message) => return answer(Reply::Message(message)),
                Delivery::Empty => return answer(Reply::Pending),
                Delivery::Closed => {}
            },
            Action::Label => return standing(&self.run.end_labels(id, &name, end)?, Vec::new()),
            Action::SetLabel(label) => self.run.label_end(id, &name, end, &labels_of(label))?,
            Action::Close => {
                self.run.close_end(id, &name, end)?;
                self.bells.remove(&(name, end));
            }
        }
        done()
    }

    /// Wakes whoever waits at an end of a communicator that has news.
    pub(super) fn ring_bells(&mut self) {
        for (_, bell) in self
            .run
            .take_news()
            .iter()
            .filter_map(|end| self.bells.get(end))
        {
            bell.ring();
        }
    }

    /// Gives an instance a region with the best right that it may have now.
    pub(super) fn locate(&mut self, id: u64, name: &str) -> Granted {
        let region = self.region_named(name)?;
        let right = wire_right(self.run.right(id, region));
        // Even the size of one that was made at run time is its creator's data.
        if right == Right::None && region >= self.regions.len() {
            self.run.may_map(id, region, difc_policy::Right::Read)?;
        }
        self.hand_over(id, region, right)
    }

    /// For a right that has been allowed.
    fn hand_over(&mut self, id: u64, region: usize, right: Right) -> Granted {
        let memory = (right > Right::None).then(|| self.map(id, region, right));
        let reply = wire::Reply::Region(self.regions.info(region, right));
        Ok((reply, Vec::from_iter(memory.transpose()?)))
    }

    pub(super) fn map(
        &mut self,
        id: u64,
        region: usize,
        right: Right,
    ) -> io::Result<std::os::fd::OwnedFd> {
        let memory = self.regions.open(region, id, right)?;
        self.run.hold(id, region, model_right(right));
        Ok(memory)
    }

    fn destroy_region(&mut self, id: u64, name: &str) -> Result<(), Refusal> {
        let region = self.region_named(name)?;
        self.may_run_errand(id)?;
        self.run.destroy_region(id, region)?;
        self.erase(id, &[region])
    }

    fn destroy_tag(&mut self, id: u64, tag: &str) -> Result<(), Refusal> {
        self.may_run_errand(id)?;
        let regions = self.run.destroy_tag(id, tag)?;
        self.erase(id, &regions)
    }

    /// Answers later.
    fn erase(&mut self, id: u64, regions: &[usize]) -> Result<(), Refusal> {
        let eraser = self.regions.eraser(regions);
        self.release_regions();
        self.run_errand((id, 0), eraser, move |broker, erased| {
            broker.answer_late(id, erased.map_err(Refusal::Os).and_then(|()| done()));
        })
    }

    pub(super) fn release_regions(&mut self) {
        for region in self.run.release_regions() {
            self.regions.unmake(region);
        }
    }

    pub(super) fn domain_named(&self, name: &str) -> Result<usize, Refusal> {
        let unknown = || Refusal::Denied(format!("there is no domain `{name}`"));
        self.rights.position(name).ok_or_else(unknown)
    }

    fn region_named(&self, name: &str) -> Result<usize, Refusal> {
        let unknown = || Refusal::Denied(format!("there is no region `{name}`"));
        self.regions.named(name).ok_or_else(unknown)
    }
}

fn random() -> io::Result<u64> {
    Ok(getrandom::u64()?)
}

fn make_room(descriptors: usize) -> Result<(), Refusal> {
    let room = limits::make_room(descriptors).map(drop);
    room.or(Err(Refusal::Os(nix::Error::EMFILE.into())))
}

pub(super) fn standing(labels: &Labels, privileges: Vec<String>) -> Granted {
    let label = wire_label(labels);
    answer(Reply::Standing { label, privileges })
}

pub(super) fn labels_of(label: wire::Label) -> Labels {
    let names = |names: Vec<String>| names.into_iter().map(Name::new).collect();
    let mut labels = Labels::default();
    labels.level = label.level.map(Name::new);
    labels.label = names(label.categories);
    labels.secrecy = names(label.secrecy);
    labels.integrity = names(label.integrity);
    labels
}

pub(super) fn wire_label(labels: &Labels) -> wire::Label {
    let names = |names: &[Name]| names.iter().map(|name| name.value.clone()).collect();
    let mut label = wire::Label::default();
    label.level = labels.level.as_ref().map(|level| level.value.clone());
    label.categories = names(&labels.label);
    label.secrecy = names(&labels.secrecy);
    label.integrity = names(&labels.integrity);
    label
}

pub(super) fn wire_right(right: difc_policy::Right) -> Right {
    match right {
        difc_policy::Right::None => Right::None,
        difc_policy::Right::Read => Right::Read,
        difc_policy::Right::ReadWrite => Right::ReadWrite,
    }
}

fn model_right(right: Right) -> difc_policy::Right {
    difc_policy::Right::new(right > Right::None, right == Right::ReadWrite)
}
