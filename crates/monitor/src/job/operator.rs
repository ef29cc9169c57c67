//! Carries out the orders that come to a named run. Threads talk to the operators, so that none can hold up the supervisor.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use difc_core::run::InstanceId;
use difc_sandbox::background;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;

use super::status;
use crate::control::{self, Order, Row};
use crate::error::Error;
use crate::plan::Plan;
use crate::service::meter;
use crate::supervise::{Event, Instance, Supervisor};

/// How often an instance that is to be restarted is looked at, while it finishes a call.
const GLANCE: Duration = Duration::from_millis(2);

/// Each row with the keeper and the `init` of its instance, beneath which the operator's thread reads what is in use.
type Listing = Vec<(Row, Option<(Pid, Option<Pid>)>)>;
type Reply = mpsc::Sender<Result<Listing, String>>;

type Asked = (Order, Reply);

pub(super) struct Operator {
    listener: Arc<UnixListener>,
    bell: Arc<EventFd>,
    orders: (mpsc::Sender<Asked>, mpsc::Receiver<Asked>),
    /// By domain: how many instances have started, and how the last one ended.
    history: BTreeMap<usize, (u64, Option<String>)>,
    restarts: Vec<Restart>,
    /// These hear of the end when they are dropped.
    stoppers: Vec<Reply>,
}

/// A domain whose instances are being replaced, one at a time.
struct Restart {
    domain: usize,
    old: VecDeque<InstanceId>,
    /// Any later instance is a replacement.
    last_old: InstanceId,
    /// Since when the next has been given no new callers.
    withdrawn: Option<Instant>,
    reply: Reply,
}

impl Operator {
    pub(super) fn new(name: &str) -> Result<Self, Error> {
        let failed = |error: std::io::Error| Error::cannot(format!("name the run `{name}`"), error);
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Self {
            listener: control::listen(name).map_err(failed)?.into(),
            bell: bell.map_err(|errno| failed(errno.into()))?.into(),
            orders: mpsc::channel(),
            history: BTreeMap::new(),
            restarts: Vec::new(),
            stoppers: Vec::new(),
        })
    }

    pub(super) fn start(&self) -> Result<(), Error> {
        let (listener, bell, orders) = (
            Arc::clone(&self.listener),
            Arc::clone(&self.bell),
            self.orders.0.clone(),
        );
        let accept = move || loop {
            match listener.accept() {
                Ok((operator, _)) => {
                    let (bell, orders) = (Arc::clone(&bell), orders.clone());
                    let _ = background::spawn("difc-operator", None, move || {
                        serve(&operator, &orders, &bell)
                    });
                }
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return,
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        background::spawn("difc-control", None, accept)
            .map(drop)
            .map_err(|error| Error::cannot("start a thread", error))
    }

    pub(super) fn see(&mut self, event: &Event) {
        match event {
            Event::Started(who) => self.history.entry(who.domain).or_default().0 += 1,
            Event::Exited(who, exit) => {
                let how = status::summary(*exit);
                // The old instances that are left keep the domain serving.
                let is_spoilt = |it: &mut Restart| {
                    it.domain == who.domain && who.instance > it.last_old && exit.failed
                };
                for restart in self.restarts.extract_if(.., is_spoilt) {
                    let _ = restart.reply.send(Err(format!(
                        "a new instance {how}, so no more are replaced"
                    )));
                }
                self.history.entry(who.domain).or_default().1 = Some(how);
            }
            _ => {}
        }
    }

    /// Takes the orders that have come. True if one is to stop.
    pub(super) fn obey(&mut self, supervisor: &Supervisor, plans: &[Plan]) -> bool {
        let (_, stoppers) = (self.bell.read(), self.stoppers.len());
        while let Ok((order, reply)) = self.orders.1.try_recv() {
            let running = |name: &str| {
                let domain = plans
                    .iter()
                    .position(|plan| plan.name.value == name)
                    .ok_or(format!("it has no domain `{name}`"))?;
                let all = Vec::from_iter(instances_of(supervisor, domain));
                if all.is_empty() {
                    Err(format!("`{name}` is not running"))
                } else {
                    Ok((domain, all))
                }
            };
            let answer = match order {
                Order::List => Ok(self.list(supervisor, plans)),
                Order::Signal(name, signal) => running(&name).map(|(_, all)| {
                    all.iter().for_each(|instance| instance.signal(signal));
                    Vec::new()
                }),
                Order::Restart(name) => match running(&name).and_then(|found| {
                    let obstacle = supervisor.obstacle_to_restart(found.0);
                    obstacle.map_or(Ok(found), |why| {
                        Err(format!("`{name}` is left running, since {why}"))
                    })
                }) {
                    Ok((domain, _)) if plans[domain].is_on_demand() => {
                        Err(format!("`{name}` starts on demand, so its spawner decides"))
                    }
                    Ok((domain, _)) if self.restarts.iter().any(|it| it.domain == domain) => {
                        Err(format!("`{name}` is being restarted already"))
                    }

                    Ok((domain, all)) => {
                        let old =
                            VecDeque::from_iter(all.iter().map(|instance| instance.who().instance));
                        let last_old = old[old.len() - 1];
                        self.restarts.push(Restart {
                            domain,
                            old,
                            last_old,
                            withdrawn: None,
                            reply,
                        });
                        continue;
                    }
                    Err(why) => Err(why),
                },
                Order::Stop => {
                    self.stoppers.push(reply);
                    continue;
                }
            };
            let _ = reply.send(answer);
        }
        self.stoppers.len() > stoppers
    }

    /// Takes each restart a step further, and says when to look again if no event will tell.
    pub(super) fn advance(
        &mut self,
        supervisor: &mut Supervisor,
        plans: &[Plan],
    ) -> Option<Duration> {
        self.restarts.retain_mut(|restart| {
            let outcome = restart.advance(supervisor, &plans[restart.domain]);
            outcome
                .map(|outcome| restart.reply.send(outcome.map(|()| Vec::new())))
                .is_none()
        });
        (!self.restarts.is_empty()).then_some(GLANCE)
    }

    fn list(&self, supervisor: &Supervisor, plans: &[Plan]) -> Listing {
        let mut rows = Vec::new();
        for (domain, plan) in plans.iter().enumerate() {
            let (starts, last_exit) = self.history.get(&domain).cloned().unwrap_or_default();
            let row = |state: &str| Row {
                domain: plan.name.value.clone(),
                state: state.into(),
                restarts: if plan.is_on_demand() {
                    0
                } else {
                    starts.saturating_sub(plan.instances as u64)
                },
                last_exit: last_exit.clone(),
                ..Row::default()
            };
            let before = rows.len();
            rows.extend(instances_of(supervisor, domain).map(|instance| {
                let state = match (instance.is_ending(), instance.is_ready()) {
                    (true, _) => "stopping",
                    (false, true) => "running",
                    (false, false) => "starting",
                };
                let (keeper, mut row) = (instance.keeper(), row(state));
                (row.instance, row.pid) = (
                    Some(instance.who().instance.0),
                    Some(keeper.first().as_raw()),
                );
                row.uptime_ms = instance.age().as_millis().try_into().ok();
                (row, Some((keeper.pid(), keeper.init())))
            }));
            let state = match supervisor.slots_of(domain) > 0 {
                _ if plan.is_on_demand() => "on-demand",
                _ if supervisor.is_waiting(domain) => "waiting",
                true => "restarting",
                false => "ended",
            };
            rows.extend((rows.len() == before).then(|| (row(state), None)));
        }
        rows
    }
}

fn instances_of(supervisor: &Supervisor, domain: usize) -> impl Iterator<Item = &Instance> {
    supervisor
        .instances()
        .iter()
        .filter(move |instance| instance.who().domain == domain && instance.is_running())
}

impl Restart {
    /// `None` while it goes on.
    fn advance(&mut self, supervisor: &mut Supervisor, plan: &Plan) -> Option<Result<(), String>> {
        if !supervisor.is_renewable(self.domain) {
            return Some(Err(format!("`{}` has ended for good", plan.name.value)));
        }
        let all = Vec::from_iter(instances_of(supervisor, self.domain));
        self.old
            .retain(|id| all.iter().any(|instance| instance.who().instance == *id));
        let is_unsettled = |instance: &&Instance| {
            instance.is_ending() || instance.who().instance > self.last_old && !instance.is_ready()
        };
        if all.len() < supervisor.slots_of(self.domain) || all.iter().any(is_unsettled) {
            return None;
        }
        let Some(&next) = self.old.front() else {
            return Some(Ok(()));
        };
        if !supervisor.withdraw(next)
            || self.withdrawn.get_or_insert_with(Instant::now).elapsed() >= plan.service.grace
        {
            self.withdrawn = None;
            supervisor.restart(next);
        }
        None
    }
}

fn serve(operator: &UnixStream, orders: &mpsc::Sender<Asked>, bell: &EventFd) -> Option<()> {
    let (reply, answer) = mpsc::channel();
    orders.send((control::receive(operator)?, reply)).ok()?;
    bell.write(1).ok()?;
    let measure = |(mut row, processes): (Row, Option<(Pid, Option<Pid>)>)| {
        if let Some((bytes, time)) = processes.map(|(keeper, init)| meter::in_use(keeper, init)) {
            (row.memory_bytes, row.cpu_ms) = (Some(bytes), time.as_millis().try_into().ok());
        }
        row
    };
    control::reply(
        operator,
        &answer
            .recv()
            .ok()?
            .map(|rows| rows.into_iter().map(measure).collect()),
    );
    Some(())
}

impl AsFd for Operator {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        // That ends the thread which accepts.
        let _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
    }
}
