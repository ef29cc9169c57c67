//! Every request, and when it is legal.
//!
//! An id in a request is only a guest's claim, until the part that answers has looked it up.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use difc_core::run::{InstanceId, Kind, Run, authority};
use difc_guest_sys::run::{self, Attached, FileMode};
use difc_guest_sys::stream;
use difc_guest_sys::wire::{self, Notice, Reply, Request, Right};
use difc_sandbox::deferred_close::DeferredClose;
use syscalls::Sysno;

use crate::answer::{Answer, Granted, Refusal, denied, done, legal, plain, plain_run};
use crate::attachments::{self, Attachments, Label};
use crate::auth::{self, Permits};
use crate::calls::{self, Calls};
use crate::communicators::Bells;
use crate::connections::{self, InTransit};
use crate::convert::{labels_of, labels_reply, model_right};
use crate::endings::Endings;
use crate::files::{self, Located, Opened};
use crate::findings::{Act, Finding, Violation};
use crate::forks;
use crate::instances::Instances;
use crate::later::{Asker, ProcessId};
use crate::memory::RegionMemory;
use crate::passed_files::Passable;
use crate::pools::{Pools, Slot};
use crate::regions::Regions;
use crate::relays::Relays;
use crate::restore;
use crate::rights::{Requester, Rights};
use crate::spawns::{Bind, SpawnRequest, Spawns};
use crate::tasks::BlockingTasks;
use crate::watchdog::Watchdog;

/// `None` for a request that has no answer, or has it later.
pub(crate) type Outcome = Result<Option<Answer>, Refusal>;

/// What a blocking task comes back with. An `Act` is recorded once its request is answered.
#[derive(Debug)]
pub(crate) enum Completion<P> {
    ToInspect(Located),
    ToOpen(Option<Act>, Located, FileMode),
    Opened(Option<Act>, Opened),
    Erased(io::Result<()>),
    Prepared(SpawnRequest<P>),
    Reopened(Label, Result<OwnedFd, Refusal>),
}

/// The parts of a broker. Each kind of request is lent only those that it needs.
#[derive(Debug)]
pub(crate) struct Dispatcher<B: Bind> {
    pub binder: Arc<B>,
    pub rights: Arc<Rights>,
    pub run: Run,
    pub instances: Instances,
    pub pools: Pools,
    pub watchdog: Watchdog,
    pub permits: Permits,
    pub memory: RegionMemory,
    pub bells: Bells,
    pub attachments: Attachments,
    pub relays: Relays,
    pub endings: Endings,
    pub spawn_requests: VecDeque<SpawnRequest<B::Plan>>,
    pub tasks: BlockingTasks<Completion<B::Plan>>,
}

impl<B: Bind> Dispatcher<B> {
    pub(crate) fn calls(&mut self) -> Calls<'_> {
        let Self {
            rights,
            run,
            instances,
            pools,
            watchdog,
            ..
        } = self;
        Calls {
            rights,
            run,
            instances,
            pools,
            watchdog,
        }
    }

    pub(crate) fn regions(&mut self, id: InstanceId) -> Regions<'_> {
        Regions {
            run: &mut self.run,
            memory: &mut self.memory,
            id,
        }
    }

    pub(crate) fn spawns(&mut self, id: InstanceId) -> Result<Spawns<'_>, Refusal> {
        let Self {
            rights,
            run,
            instances,
            relays,
            tasks,
            ..
        } = self;
        let party = instances.get(id)?.party;
        Ok(Spawns {
            rights,
            run,
            instances,
            relays,
            id,
            party,
            bytes_in_tasks: tasks.bytes_of(party),
        })
    }

    pub(crate) fn decide(
        &mut self,
        asker: Asker,
        request: Request,
        act: Option<&Act>,
        connection: &mut InTransit,
    ) -> Outcome {
        let (id, party) = (asker.id, self.instances.get(asker.id)?.party);
        let domain = party.ok_or(Refusal::Illegal);
        let granted = match request {
            Request::Hello { version } => {
                wire::check_version(version).map_err(Refusal::Denied)?;
                self.instances
                    .guest(id)
                    .ok_or(Refusal::Illegal)?
                    .has_greeted = true;
                plain(Reply::Welcome {
                    instance: id.0,
                    window: self.memory.window(),
                })
            }
            Request::Fork { version } => {
                forks::check_return_socket(connection)?;
                forks::admit(
                    &self.run,
                    &mut self.instances,
                    id,
                    version,
                    self.memory.window(),
                )
            }
            Request::Run(request) | Request::Detached(request) => {
                return self.decide_labelled(asker, party, request, act, connection);
            }
            Request::Collect { ticket } => self
                .instances
                .guest(id)
                .ok_or(Refusal::Illegal)?
                .later
                .collect(ticket),

            // What a guest says as it drops something, and so waits for no answer to.
            Request::Forget { instance } => {
                legal(self.instances.is_parent(id, InstanceId(instance)))?;
                self.instances.abandon(InstanceId(instance));
                return Ok(None);
            }
            Request::Retire { instance } => {
                if self.instances.is_parent(id, InstanceId(instance)) {
                    calls::tell_to_stop_serving(&mut self.instances, InstanceId(instance));
                    self.instances.report(InstanceId(instance), Finding::Retire);
                }
                return Ok(None);
            }
            Request::Close { name, end } => {
                let _ = self
                    .bells
                    .communicate(&mut self.run, id, name, end, run::Action::Close);
                return Ok(None);
            }
            Request::Unpass { instance } => {
                let _ = connections::pass(
                    &self.rights,
                    &mut self.instances,
                    asker,
                    InstanceId(instance),
                    None,
                );
                return Ok(None);
            }
            Request::Detach { peer, key } => {
                self.attachments.remove(id, InstanceId(peer), key);
                return Ok(None);
            }
            Request::Unmapped { region } => {
                if self
                    .instances
                    .guest(id)
                    .is_some_and(|guest| !guest.is_shared())
                {
                    self.regions(id).on_unmapped(region);
                }
                return Ok(None);
            }
            Request::Panicked { message } => {
                legal(message.len() <= wire::MAX_PANIC)?;
                let escape = |c: char| {
                    if c == '\'' || c == '"' {
                        c.to_string()
                    } else {
                        c.escape_debug().to_string()
                    }
                };
                self.instances
                    .guest(id)
                    .ok_or(Refusal::Illegal)?
                    .last_words
                    .panic = Some(message.chars().map(escape).collect());
                return Ok(None);
            }

            // Streams and files.
            Request::Stream => {
                let (one, other) = stream::pair()?;
                Ok((Reply::Noted, vec![one, other]))
            }
            Request::Receive { peer, key, kind } => {
                let is_stream = matches!(kind, run::Attached::Reader | run::Attached::Writer);
                self.relays.may_start(&self.run, party, is_stream.into())?;
                self.attachments.receive(
                    &mut self.relays,
                    Label {
                        from: InstanceId(peer),
                        to: id,
                        key,
                        kind,
                    },
                    party,
                )
            }

            // Regions. A fork can have inherited a destroyed one that its parent has since unmapped.
            Request::Label { region }
            | Request::PeerRight { region, .. }
            | Request::Alive { region, .. }
            | Request::Claim { region, .. }
                if asker.is_fork()
                    && region >= self.memory.len()
                    && self.regions(id).held(region) == Right::None =>
            {
                denied("the region was destroyed")
            }
            Request::Regions { from } => self.regions(id).at_start(from),
            Request::Locate { name } => self.regions(id).locate(&name),
            Request::Destroyed => self.regions(id).destroyed(),
            Request::Label { region } => self.regions(id).label(region),
            Request::PeerRight { peer, region } => {
                self.regions(id).right_of_peer(InstanceId(peer), region)
            }
            Request::Alive { region, instance } => {
                let holder = self.instances.of_process(ProcessId(instance));
                self.regions(id).is_writer(holder, region)
            }
            Request::AtWork { instance } => plain(Reply::Alive(
                self.instances
                    .get(InstanceId(instance))
                    .is_ok_and(|other| other.is_at_work()),
            )),
            Request::Claim { region, need, want } => {
                legal(self.regions(id).held(region) == Right::ReadWrite)?;
                plain(Reply::Claimed(self.memory.claim(region, id, need, want)?))
            }
            Request::Release { region, units } => {
                legal(
                    self.regions(id).held(region) == Right::ReadWrite
                        && self.memory.release(region, id, units),
                )?;
                return Ok(None);
            }
            Request::Violation { address, access } => {
                if let Some((region, offset)) = self.memory.at(address) {
                    self.instances.report_violation(
                        id,
                        Violation {
                            region,
                            is_tile: false,
                            offset,
                            access,
                        },
                    );
                }
                return Ok(None);
            }
            Request::TileViolation {
                tile,
                offset,
                access,
            } => {
                let region = String::from_utf8_lossy(&tile)
                    .trim_end_matches('\0')
                    .to_owned();
                self.instances.report_violation(
                    id,
                    Violation {
                        region,
                        is_tile: true,
                        offset,
                        access,
                    },
                );
                return Ok(None);
            }

            // As a caller.
            Request::Callee { domain } => self.calls().describe_pool(party, &domain),
            Request::Connect { domain, slots } => {
                let callee = self.rights.named(&domain)?;
                self.calls().connect(asker, party, callee, &slots, true)
            }
            Request::Keyed { domain } => self.calls().describe_keyed(party, &domain),
            Request::ConnectKeyed { instance } => {
                self.calls()
                    .connect_to(asker, party, InstanceId(instance), party.is_some())
            }
            Request::Ending { instance } => self.endings.of_instance(&self.run, id, instance),
            Request::Failure { domain } => {
                let callee = self.rights.named(&domain)?;
                self.rights.entries(party, callee)?;
                let is_hopeless = |slot| {
                    self.pools.get(callee, slot) == Some(Slot::Retired)
                        || self.endings.is_failing((callee, slot))
                };
                let is_failing = !self.rights.domain(callee).is_on_demand()
                    && (0..self.rights.slots(callee)).all(is_hopeless);
                self.endings
                    .of_domain(&self.run, id, is_failing.then_some(callee))
            }
            Request::Pass { instance } => connections::pass(
                &self.rights,
                &mut self.instances,
                asker,
                InstanceId(instance),
                connection.take(),
            ),
            Request::Authenticate {
                domain,
                entry,
                user,
                secret,
            } => self.permits.authenticate(
                (id, party),
                asker.process,
                (domain, entry),
                (user, secret),
            ),
            Request::Overdue { instance } => {
                self.calls().on_overdue(id, InstanceId(instance));
                plain(Reply::Noted)
            }
            Request::Abandoned { instance } => {
                self.calls().suspect(id, InstanceId(instance));
                return Ok(None);
            }
            Request::Finish { instance } => {
                restore::release_held(
                    &self.rights,
                    &mut self.pools,
                    &mut self.instances,
                    (id, party),
                    Some(asker.process),
                    Some(InstanceId(instance)),
                );
                return Ok(None);
            }

            // As a callee.
            Request::Serve { entries } => self.begin_serving(id, domain?, &entries, None),
            Request::ServeForks { entries, room } => {
                self.begin_serving(id, domain?, &entries, Some(room))
            }
            Request::Take { caller } => {
                connections::take(&mut self.instances, id, (InstanceId(caller), 0), connection)
            }
            Request::TakeFurther { caller, channel } => connections::take(
                &mut self.instances,
                id,
                (InstanceId(caller), channel),
                connection,
            ),
            Request::Redeem { caller, entry } => self.permits.redeem(
                &self.instances,
                (id, domain?),
                (InstanceId(caller), 0),
                &entry,
            ),
            Request::RedeemFurther {
                caller,
                channel,
                entry,
            } => self.permits.redeem(
                &self.instances,
                (id, domain?),
                (InstanceId(caller), channel),
                &entry,
            ),
            Request::ExpectLevel { entry, level } => {
                auth::expect_level(&self.rights, domain?, &entry, &level)
            }
            Request::Next => {
                let (notice, fds) = self
                    .instances
                    .server_mut(id)
                    .ok_or(Refusal::Illegal)?
                    .next_notice()
                    .unzip();
                // It asks between calls, and drops that caller's channel next.
                if let Some(Notice::Hangup { instance }) = notice {
                    let due = self.instances.end_work(id, Some(InstanceId(instance)));
                    due.into_iter()
                        .for_each(|caller| self.memory.free_arenas(caller));
                }
                Ok((Reply::Notice(notice), fds.unwrap_or_default()))
            }
            Request::Restore => {
                restore::may_restore_itself(&self.rights, &self.instances, id, domain?)?;
                restore::restore(&self.rights, &mut self.pools, &mut self.instances, id)?;
                plain(Reply::Noted)
            }

            // Identity.
            Request::Identify { instance } => {
                let (peer, instances) = (InstanceId(instance), &self.instances);
                let is_linked = id == peer
                    || instances.has_channel(id, peer)
                    || instances.has_channel(peer, id);
                if !is_linked && !instances.is_parent(id, peer) {
                    return denied(format!(
                        "instance {peer} has ended, or is no peer of this one"
                    ));
                }
                instances.get(peer)?.identity.show(is_linked)
            }
            Request::Publish { len } => self.instances.get_mut(id)?.identity.publish(len),
            Request::Renounce { calls } => self.instances.get_mut(id)?.identity.renounce(&calls),
        };
        granted.map(Some)
    }

    fn begin_serving(
        &mut self,
        id: InstanceId,
        domain: usize,
        entries: &[String],
        room: Option<u32>,
    ) -> Granted {
        let slot = (domain, self.instances.get(id)?.slot);
        self.calls()
            .begin_serving(id, domain, entries, room)
            .inspect(|_| self.endings.on_serving(slot))
    }

    /// The requests about labels at run time.
    fn decide_labelled(
        &mut self,
        asker: Asker,
        party: Requester,
        request: run::Request,
        act: Option<&Act>,
        descriptor: &mut InTransit,
    ) -> Outcome {
        use run::{Reply, Request};
        let id = asker.id;

        let random = || getrandom::u64().map_err(io::Error::from);
        let noted = |outcome: Result<(), _>| outcome.map_err(Refusal::from).and_then(|()| done());
        let run = &mut self.run;
        let granted = match request {
            // Tags and privileges.
            Request::CreateTag => plain_run(Reply::Name(run.create(id, Kind::Tag, random()?)?)),
            Request::CreateCategory { secrecy } => {
                let kind = if secrecy {
                    Kind::Secrecy
                } else {
                    Kind::Integrity
                };
                plain_run(Reply::Name(run.create(id, kind, random()?)?))
            }
            Request::SetLabel { label } => noted(run.set_label(id, &labels_of(label))),
            Request::Drop { privileges } => noted(run.drop_privileges(id, &privileges)),
            Request::Pass {
                instance,
                capabilities,
            } => noted(run.pass(id, InstanceId(instance), &capabilities)),
            Request::Limit { tag, ceiling } => {
                noted(authority::set_ceiling(run, id, &tag, model_right(ceiling)))
            }
            Request::Lend { tag, instance } => {
                noted(authority::lend(run, id, &tag, instance.map(InstanceId)))
            }

            // As a controller.
            Request::Standing { instance } => {
                if instance != id.0 {
                    run.instances.may_control(id, InstanceId(instance))?;
                }
                let (labels, privileges) = run
                    .rules
                    .describe(run.instances.context(InstanceId(instance))?);
                labels_reply(&labels, privileges)
            }
            Request::Assign {
                instance,
                label,
                capabilities,
            } => noted(run.assign(id, InstanceId(instance), &labels_of(label), &capabilities)),
            Request::Instances { domain } => {
                let found = run.instances.of_domain(id, self.rights.named(&domain)?)?;
                plain_run(Reply::Instances(
                    found.iter().map(|other| other.0).collect(),
                ))
            }
            Request::End { instance } => {
                if !self.instances.is_parent(id, InstanceId(instance)) {
                    run.instances.may_control(id, InstanceId(instance))?;
                }
                self.instances.report(InstanceId(instance), Finding::Stop);
                done()
            }
            Request::Restore { instance } => {
                run.instances.may_control(id, InstanceId(instance))?;
                restore::restore(
                    &self.rights,
                    &mut self.pools,
                    &mut self.instances,
                    InstanceId(instance),
                )?;
                done()
            }

            // As a parent.
            Request::Stage { offset, bytes } => self.spawns(id)?.stage(0, offset, &bytes),
            Request::StageAs { key, offset, bytes } => self.spawns(id)?.stage(key, offset, &bytes),
            Request::Spawn { domain, options } => {
                legal(
                    self.spawn_requests
                        .iter()
                        .all(|request| request.asker != asker),
                )?;
                let request = self.spawns(id)?.request(asker, &domain, options)?;
                self.spawn_requests.push_back(request);
                return Ok(None);
            }
            Request::Join { instance } => self.spawns(id)?.join(InstanceId(instance)),
            Request::Abandon { instance } => {
                legal(self.instances.is_parent(id, InstanceId(instance)))?;
                self.instances.abandon(InstanceId(instance));
                done()
            }
            Request::Callee { instance } => {
                self.calls().describe_instance(party, InstanceId(instance))
            }
            Request::Connect { instance } => {
                self.calls()
                    .connect_to(asker, party, InstanceId(instance), true)
            }

            // Regions.
            Request::CreateRegion { label, size } => {
                self.regions(id).create(&labels_of(label), size, random()?)
            }
            Request::Map { name, right } => self.regions(id).map(&name, right),
            Request::MapAt { address } => self.regions(id).map_at(address),
            Request::DestroyRegion { name } => {
                let region = self.regions(id).named(&name)?;
                self.tasks.may_start(&self.instances, asker)?;
                self.run.regions.destroy(&self.run.instances, id, region)?;
                let erase = self.regions(id).eraser(&[region]);
                return self.defer(asker, || Completion::Erased(erase()));
            }
            Request::DestroyTag { tag } => {
                self.tasks.may_start(&self.instances, asker)?;
                let destroyed = authority::destroy_tag(run, id, &tag)?;
                let erase = self.regions(id).eraser(&destroyed);
                return self.defer(asker, || Completion::Erased(erase()));
            }

            // Communicators.
            Request::CreateCommunicator { two_way } => plain_run(Reply::Name(
                run.communicators
                    .create(&run.instances, id, two_way, random()?)?,
            )),
            Request::Communicate { name, end, action } => {
                self.bells.communicate(run, id, name, end, action)
            }

            Request::DestroyCommunicator { name } => {
                noted(run.communicators.destroy(&run.instances, id, &name))
            }

            // With a message.
            Request::Attach {
                peer,
                key,
                kind,
                entry,
            } => {
                let (label, fd) = (
                    Label {
                        from: id,
                        to: InstanceId(peer),
                        key,
                        kind,
                    },
                    descriptor.take().ok_or(Refusal::Illegal)?,
                );
                if matches!(kind, Attached::Reader | Attached::Writer) {
                    legal(attachments::is_stream(&fd))?;
                    return self.attachments.add(&self.instances, label, fd).map(Some);
                }
                let callee = run
                    .instances
                    .context(label.to)
                    .ok()
                    .filter(|_| self.instances.has_channel(id, label.to));
                let Some((domain, params)) =
                    callee.and_then(|callee| Some((callee.domain()?, callee.params())))
                else {
                    return plain_run(Reply::Pending).map(Some);
                };
                legal(
                    self.rights
                        .entries(party, domain)?
                        .iter()
                        .any(|allowed| allowed.name == entry),
                )?;
                let passable = Passable::new(
                    self.binder.bindings(),
                    self.rights.entry(domain, &entry)?,
                    params,
                    kind == Attached::WriteOnly,
                );
                return self.defer(asker, move || {
                    Completion::Reopened(label, passable.reopen(&fd))
                });
            }

            // Files on request.
            Request::FileLabel { path } => {
                let locate = files::locate(&path)?;
                return self.defer(asker, || Completion::ToInspect(locate()));
            }
            Request::OpenFile { path, mode } => {
                if !self.instances.get(id)?.identity.may_use(Sysno::openat) {
                    return denied("this instance has given up `openat`");
                }
                let (locate, act) = (files::locate(&path)?, act.cloned());
                return self.defer(asker, move || Completion::ToOpen(act, locate(), mode));
            }
        };
        granted.map(Some)
    }

    fn defer(
        &mut self,
        asker: Asker,
        work: impl FnOnce() -> Completion<B::Plan> + Send + 'static,
    ) -> Outcome {
        self.tasks
            .start(&self.instances, asker, 0, work)
            .map(|()| None)
    }

    /// Goes on with a request whose blocking task has come back.
    pub(crate) fn resume(
        &mut self,
        asker: Asker,
        completion: Completion<B::Plan>,
    ) -> (Option<Act>, Outcome) {
        let id = asker.id;
        match completion {
            Completion::ToInspect(path) => (None, path.labels(&self.run, id).map(Some)),
            Completion::ToOpen(act, path, mode) => {
                let open = path.open(
                    &self.run,
                    self.binder.bindings(),
                    id,
                    mode != FileMode::Read,
                );
                (
                    act.clone(),
                    open.and_then(|open| self.defer(asker, || Completion::Opened(act, open()))),
                )
            }
            Completion::Opened(act, file) => (act, file.hand_over(&mut self.run, id).map(Some)),
            Completion::Erased(result) => (
                None,
                result.map_err(Refusal::Os).and_then(|()| done()).map(Some),
            ),
            Completion::Reopened(label, file) => (
                None,
                file.and_then(|file| {
                    self.attachments
                        .add(&self.instances, label, DeferredClose::new(file))
                })
                .map(Some),
            ),
            Completion::Prepared(request) => {
                self.spawn_requests.push_back(request);
                (None, Ok(None))
            }
        }
    }
}
