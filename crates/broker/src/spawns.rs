//! A guest's spawn, from its input and its request until it is joined.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use difc_core::labels::Labels;
use difc_core::paths::Params;
use difc_core::run::{InstanceId, Run, SecurityContext, quota};
use difc_core::spec::Stream;

use difc_guest_sys::run::{MAX_MESSAGE, Reply, SpawnOption};
use difc_guest_sys::wire;
use difc_sandbox::Bindings;
use difc_sandbox::deferred_close::Memory;
use syscalls::Sysno;

use crate::answer::{Granted, Refusal, denied, done, legal, plain_run};
use crate::child::Child;
use crate::convert::labels_of;
use crate::instances::{Instance, Instances};
use crate::later::Asker;
use crate::relays::{Relay, Relays};
use crate::rights::{Requester, Rights};
use crate::{calls, capture, record};

const DEFAULT_MAX_OUTPUT: usize = 1 << 20;

/// How the broker reaches the supervisor's open files and launch plans.
pub trait Bind: fmt::Debug + Send + Sync + 'static {
    /// What one instance with parameters is started from.
    type Plan: fmt::Debug + Send;

    fn bindings(&self) -> &Bindings;

    /// Opens a tenant's paths and loads a plug-in, on the quota of `parent`. It may take long.
    fn bind(
        &self,
        parent: Requester,
        domain: usize,
        params: &Params,
    ) -> Result<Option<Self::Plan>, NotBound>;
}

#[derive(Debug)]
pub enum NotBound {
    /// The plug-in would pass [`quota::PROGRAM_BYTES`].
    Quota,
    Failed(String),
}

/// What an on-demand instance gets from whoever starts it.
#[derive(Debug)]
pub struct Demand<P> {
    pub domain: usize,
    pub args: Vec<OsString>,
    pub params: Params,
    /// The plan for those, if it has any.
    pub bound: Option<P>,
    /// For the standard streams that lead to its spawner.
    pub stdio: [File; 3],
    /// Whether it gets a control socket even if its policy gives it nothing to ask for.
    pub linked: bool,
    /// The system calls that its parent has given up.
    pub renounced: Vec<Sysno>,
    pub timeout: Option<Duration>,
}

/// A spawn that has been asked for. It is decided when the supervisor can start it at once, so that
/// no label changes in between.
#[derive(Debug)]
pub(crate) struct SpawnRequest<P> {
    pub asker: Asker,
    domain: usize,
    options: Vec<SpawnOption>,
    /// Until it is prepared.
    input: Vec<u8>,
    /// Present once it is back from its blocking task.
    prepared: Option<Prepared<P>>,
}

/// What may take long to make.
#[derive(Debug)]
struct Prepared<P> {
    input: io::Result<Memory>,
    input_len: usize,
    bound: Result<Option<P>, NotBound>,
}

/// What an allowed request comes to.
struct SpawnGrant {
    context: SecurityContext,
    params: Params,
    args: Vec<OsString>,
    timeout: Option<Duration>,
    max_output: usize,
    piped: BTreeSet<u8>,
    is_keyed: bool,
}

/// A spawn that has been allowed, for the supervisor to start and hand back.
#[derive(Debug)]
pub struct PendingSpawn {
    pub(crate) asker: Asker,
    /// The request, as it is recorded.
    pub(crate) asked: String,
    context: SecurityContext,
    child: Child,
    /// What goes to its parent: the listener of its bell, and the far ends of its piped streams.
    fds: Vec<OwnedFd>,
    /// Each with the number of its stream.
    relays: Vec<(u8, Relay)>,
}

/// The next step of a request that is allowed so far.
pub(crate) enum Step<P> {
    /// This task, which holds so many bytes, gives the request back.
    Prepare(usize, Box<dyn FnOnce() -> SpawnRequest<P> + Send>),
    Start(Box<(PendingSpawn, Demand<P>)>),
    NotStarted(String),
    /// Its keyed pool has no room for it yet.
    Wait,
}

/// What the requests of the instance `id` about spawns work on.
pub(crate) struct Spawns<'a> {
    pub rights: &'a Rights,
    pub run: &'a mut Run,
    pub instances: &'a mut Instances,
    pub relays: &'a mut Relays,
    pub id: InstanceId,
    pub party: Requester,
    /// The input that the blocking tasks of that party hold.
    pub bytes_in_tasks: usize,
}

impl<P> SpawnRequest<P> {
    pub(crate) fn describe(&self, rights: &Rights) -> String {
        record::spawn(&rights.domain(self.domain).name, &self.options)
    }
}

impl<P> Prepared<P> {
    fn new(input: &[u8], bound: Result<Option<P>, NotBound>) -> Self {
        Self {
            input: capture::file_of(&[input]).map(Memory::new),
            input_len: input.len(),
            bound,
        }
    }
}

impl Spawns<'_> {
    /// Takes its input out of what has been staged.
    pub(crate) fn request<P>(
        &mut self,
        asker: Asker,
        domain: &str,
        options: Vec<SpawnOption>,
    ) -> Result<SpawnRequest<P>, Refusal> {
        let staged = &mut self
            .instances
            .guest(self.id)
            .ok_or(Refusal::Illegal)?
            .staged;
        let unkeyed = staged
            .remove(&0)
            .filter(|_| options.contains(&SpawnOption::Input));
        let keyed = options.iter().find_map(|option| {
            if let SpawnOption::InputOf(key) = option {
                staged.remove(key)
            } else {
                None
            }
        });
        Ok(SpawnRequest {
            asker,
            domain: self.rights.named(domain)?,
            options,
            input: keyed.or(unkeyed).unwrap_or_default(),
            prepared: None,
        })
    }

    /// Takes a part of the input of a coming spawn.
    pub(crate) fn stage(&mut self, key: u64, offset: usize, bytes: &[u8]) -> Granted {
        let guest = self.instances.guest(self.id).ok_or(Refusal::Illegal)?;
        // Taken out, so that a refusal frees it.
        let mut staged = guest.staged.remove(&key).unwrap_or_default();
        legal(offset <= staged.len())?;
        self.run.rules.within(
            self.party,
            guest.staged.len(),
            quota::INSTANCES,
            "inputs for instances",
        )?;
        if self.rights.spawns(self.party).next().is_none() {
            return denied(format!(
                "`{}` lists nothing in `spawns`",
                self.rights.name(self.party).unwrap_or("host")
            ));
        }

        if offset < staged.len() {
            // The quota counts only what is kept.
            staged.truncate(offset);
            staged.shrink_to_fit();
        }
        self.within_bytes(offset + bytes.len())?;
        staged.extend(bytes);
        self.instances
            .guest(self.id)
            .ok_or(Refusal::Illegal)?
            .staged
            .insert(key, staged);
        done()
    }

    /// What each child that counts against the party's quota takes of it, in bytes.
    fn charges(&self) -> impl Iterator<Item = usize> {
        let charges = self.instances.children().map(|(_, child)| child.charged);
        charges.filter_map(|(party, bytes)| (party == self.party).then_some(bytes))
    }

    fn within_bytes(&self, more: usize) -> Result<(), Refusal> {
        if self.party.is_none() {
            return Ok(());
        }
        let own = self
            .instances
            .iter()
            .filter(|instance| instance.party == self.party);
        let staged = own
            .filter_map(Instance::guest)
            .flat_map(|guest| guest.staged.values().map(Vec::len));
        let total = staged
            .chain(self.charges())
            .chain([self.bytes_in_tasks])
            .fold(more, usize::saturating_add);
        Ok(self.run.rules.within(
            self.party,
            total,
            quota::INSTANCE_BYTES,
            "bytes of input and output for instances",
        )?)
    }

    pub(crate) fn consider<B: Bind>(
        &mut self,
        mut request: SpawnRequest<B::Plan>,
        binder: &Arc<B>,
    ) -> Result<Step<B::Plan>, Refusal> {
        let (party, domain) = (self.party, request.domain);
        let (input, prepared) = (std::mem::take(&mut request.input), request.prepared.take());
        let input_len = prepared
            .as_ref()
            .map_or(input.len(), |prepared| prepared.input_len);
        let grant = self.judge(domain, &request.options, input_len)?;
        if grant.is_keyed && !self.has_room(domain, &grant.params)? {
            return Ok(Step::Wait);
        }
        let prepared = match prepared {
            Some(prepared) => prepared,
            None if self.rights.domain(domain).params.is_empty() && input_len <= MAX_MESSAGE => {
                Prepared::new(&input, Ok(None))
            }
            None => {
                let binder = Arc::clone(binder);
                let prepare = move || SpawnRequest {
                    prepared: Some(Prepared::new(
                        &input,
                        binder.bind(party, domain, &grant.params),
                    )),
                    ..request
                };
                return Ok(Step::Prepare(input_len, Box::new(prepare)));
            }
        };
        let bound = match prepared.bound {
            Ok(bound) => bound,
            Err(NotBound::Failed(why)) => return Ok(Step::NotStarted(why)),
            Err(NotBound::Quota) => {
                let (name, most) = (
                    self.rights.name(party).unwrap_or_default(),
                    quota::PROGRAM_BYTES,
                );
                return Err(Refusal::Quota(format!(
                    "`{name}` would pass its quota of {most} bytes of plug-ins"
                )));
            }
        };

        let parent = self.instances.get(self.id)?;
        let root = parent
            .child
            .as_ref()
            .map_or((party, parent.slot), |child| child.root);
        let input = prepared.input?.try_clone()?;
        let charged = (party, input_len.saturating_add(grant.max_output));
        let mut child = Child::new(
            request.asker,
            charged,
            root,
            grant.is_keyed.then(|| grant.params.clone()),
        );
        let (mut stdio, mut fds) = if grant.is_keyed {
            let null = || File::options().write(true).open("/dev/null");
            ([input, null()?, null()?], Vec::new())
        } else {
            let (stdio, pipes) = capture::streams(input)?;
            (stdio, vec![child.collect(pipes, grant.max_output)?.0])
        };
        self.relays.may_start(self.run, party, grant.piped.len())?;
        let mut relays = Vec::new();
        for &number in &grant.piped {
            let (relay, childs, parents) = Relay::of_child(number)?;
            stdio[usize::from(number)] = childs;
            fds.push(parents);
            relays.push((number, relay));
        }
        let pending = PendingSpawn {
            asker: request.asker,
            asked: request.describe(self.rights),
            context: grant.context,
            child,
            fds,
            relays,
        };
        let SpawnGrant {
            args,
            params,
            timeout,
            ..
        } = grant;
        let demand = Demand {
            domain,
            args,
            params,
            bound,
            stdio,
            linked: !request.options.contains(&SpawnOption::Unlinked),
            renounced: parent.identity.renounced(),
            timeout,
        };
        Ok(Step::Start(Box::new((pending, demand))))
    }

    /// Whether its pool can take an instance with this key. Two with one key would share their files.
    fn has_room(&self, domain: usize, key: &Params) -> Result<bool, Refusal> {
        let most = self
            .rights
            .domain(domain)
            .keyed
            .ok_or(Refusal::Illegal)?
            .max_instances;
        let own = self.instances.children().filter(|(instance, child)| {
            instance.party == Some(domain)
                && child.charged.0 == self.party
                && child.parent.is_none_or(|parent| parent == self.id)
        });
        let keys = Vec::from_iter(own.filter_map(|(_, child)| child.key.as_ref()));
        Ok(keys.len() < most && !keys.contains(&key))
    }

    fn judge(
        &self,
        domain: usize,
        options: &[SpawnOption],
        input_len: usize,
    ) -> Result<SpawnGrant, Refusal> {
        let (mut labels, mut privileges, mut args) = (Labels::default(), Vec::new(), Vec::new());
        let (mut timeout, mut max_output) = (None, DEFAULT_MAX_OUTPUT);
        let mut add = |more: Labels| {
            labels.level = more.level.or(labels.level.take());
            labels.label.extend(more.label);
            labels.secrecy.extend(more.secrecy);
            labels.integrity.extend(more.integrity);
        };
        let (mut inherits, mut is_keyed, mut given, mut piped) =
            (false, false, Vec::new(), BTreeSet::new());
        for option in options.iter().cloned() {
            match option {
                SpawnOption::Arg(arg) => args.push(OsString::from_vec(arg)),
                SpawnOption::Label(label) => add(labels_of(label)),
                SpawnOption::Privilege(name) => privileges.push(name),
                SpawnOption::Param(name, value) => given.push((name, value)),
                SpawnOption::Inherit => inherits = true,
                SpawnOption::Input | SpawnOption::InputOf(_) | SpawnOption::Unlinked => {}
                SpawnOption::Keyed => (is_keyed, max_output) = (true, 0),
                SpawnOption::Piped(number) => _ = piped.insert(number),
                SpawnOption::Timeout(limit) => timeout = Some(limit),
                SpawnOption::MaxOutput(limit) => max_output = limit,
            }
        }
        if inherits {
            let (mut own, held) = self
                .run
                .rules
                .describe(self.run.instances.context(self.id)?);
            own.level = None;
            // A child has its tenant by its parameters.
            own.secrecy.retain(|tag| !tag.contains(':'));
            own.integrity.retain(|tag| !tag.contains(':'));
            add(own);
            privileges.extend(held.into_iter().filter(|name| !name.contains(':')));
        }
        let context = self.run.may_spawn(self.id, domain, &labels, &privileges)?;
        let (params, domain) = (
            self.run.instances.bind(self.id, domain, &given)?,
            self.rights.domain(domain),
        );
        if input_len > 0 && *domain.stream(0) != Stream::Spawner {
            return denied(format!(
                "the policy gives `{}` another standard input",
                domain.name.value
            ));
        }
        let context = context.with_params(&params);
        for number in &piped {
            let stream = ["input", "output", "error"]
                .get(usize::from(*number))
                .ok_or(Refusal::Illegal)?;
            if *domain.stream((*number).into()) != Stream::Spawner {
                return denied(format!(
                    "the policy gives `{}` another standard {stream}",
                    domain.name.value
                ));
            }
            self.run
                .rules
                .may_pipe(self.run.instances.context(self.id)?, &context)?;
        }
        self.run.rules.within(
            self.party,
            self.charges().count() + 1,
            quota::INSTANCES,
            "instances",
        )?;
        self.within_bytes(input_len.saturating_add(max_output))?;
        Ok(SpawnGrant {
            context,
            params,
            args,
            timeout,
            max_output,
            piped,
            is_keyed,
        })
    }

    /// Makes an instance that has just been started the child that was allowed.
    pub(crate) fn adopt(&mut self, pending: PendingSpawn, id: InstanceId) -> Granted {
        self.run.instances.enter(id, pending.context);
        for (number, relay) in pending.relays {
            self.run.instances.link(self.id, id);
            self.relays.start(
                relay,
                if number == 0 {
                    [self.id, id]
                } else {
                    [id, self.id]
                },
                self.party,
            );
        }
        let compartment = self
            .instances
            .get(self.id)?
            .identity
            .compartment_for_child();
        self.instances
            .adopt(id, pending.child)?
            .identity
            .inherit(compartment);
        Ok((
            wire::Reply::Run(Reply::Spawned { instance: id.0 }),
            pending.fds,
        ))
    }

    pub(crate) fn join(&mut self, id: InstanceId) -> Granted {
        legal(self.instances.is_parent(self.id, id))?;
        let instance = self.instances.get_mut(id)?;
        let context = instance
            .last_labels()
            .map_or_else(|| self.run.instances.context(id), Ok)?;
        self.run
            .rules
            .may_join(self.run.instances.context(self.id)?, context)?;
        let (name, is_gone) = (
            self.rights.name(instance.party).unwrap_or_default(),
            instance.is_gone(),
        );
        let child = instance.child.as_mut().ok_or(Refusal::Illegal)?;
        if let Some(result) = child.result(name, is_gone) {
            return result;
        }
        child.is_awaited = true;
        calls::tell_to_stop_serving(self.instances, id);
        plain_run(Reply::Pending)
    }
}
