//! A service that performs run-time operations in its domain, one at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use difc_guest::{Buffer, Child, Communicator, End, Error, FileMode, Instance, Label, Right};
use difc_guest_sys::wire::{Reply, Request};
use difc_monitor::{Application, Monitor};
use difc_policy::Vars;
use serde::{Deserialize, Serialize};

use crate::acts::ask;
use crate::support::eventually;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    CreateTag,
    CreateCategory {
        secrecy: bool,
    },
    /// Its own, or that of an instance that it controls.
    Standing(Option<u64>),
    SetLabel(Label),
    Drop(String),
    Pass(u64, String),
    Assign(u64, Label, Vec<String>),
    End(u64),
    Restore(u64),
    Spawn(String, Label, Vec<String>),
    Duplicate(String),
    /// Runs a command of domain `sh`.
    Shell(String, Label),
    Join(u64),
    Forget(u64),
    /// Reads the first word of a region that it has mapped for writing.
    Peek(String),
    Call(String),
    CallInstance(u64),
    CreateRegion(usize, Label),
    /// Maps it, adds `mark` to its first word if it may, and reads that.
    Touch {
        region: String,
        right: Right,
        mark: u64,
    },
    /// Has an instance read a block that this one allocates.
    Share {
        region: String,
        with: u64,
    },
    /// The sizes of the regions that the kernel has mapped, and whether they are writable.
    Mappings,
    DestroyRegion(String),
    DestroyTag(String),
    Limit(String, Right),
    Lend(String, Option<u64>),
    CreateCommunicator {
        two_way: bool,
    },
    Open(String, End),
    LabelEnd(String, End, Label),
    Send(String, End, u64),
    Receive(String, End, Duration),
    Close(String, End),
    /// As `Touch`, for a file.
    TouchFile {
        path: PathBuf,
        write: bool,
        mark: u64,
    },
    FileLabel(PathBuf),
    /// With no help from the monitor.
    OpenDirectly(PathBuf),
    RestoreItself,
    /// Spawns `sh` with this input.
    Feed(String),
    /// Gets a permit for `read` of a domain as the user `ada`, and makes no call.
    Authenticate(String),
    /// Asks for the user in this instance's permit for `read`.
    Redeem(u64),
    /// Makes a file private, which is a routed call.
    Chmod(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seen {
    Nothing,
    Closed,
    Text(String),
    Number(u64),
    Standing(Label, Vec<String>),
    Mappings(Vec<(usize, bool)>),
}

#[difc_guest::service]
pub trait Puppet {
    fn perform(&mut self, op: Op) -> Result<Seen, String>;
    fn ping(&mut self) -> u64;
    fn read(&mut self, buffer: Buffer) -> Vec<u8>;
}

#[derive(Default)]
struct Strings {
    children: HashMap<u64, Child>,
    called: Vec<Instance>,
    ends: HashMap<(String, End), Communicator>,
    /// The region that it touched last, which it can still read once that is destroyed.
    touched: Option<difc_guest::Region>,
}

impl Puppet for Strings {
    fn perform(&mut self, op: Op) -> Result<Seen, String> {
        self.pull(op).map_err(|error| error.to_string())
    }

    fn ping(&mut self) -> u64 {
        difc_guest::instance().unwrap()
    }

    fn read(&mut self, buffer: Buffer) -> Vec<u8> {
        buffer.to_vec().unwrap()
    }
}

impl Strings {
    fn pull(&mut self, op: Op) -> Result<Seen, Error> {
        let run = difc_guest::runtime()?;
        let done = |()| Seen::Nothing;
        match op {
            Op::CreateTag => run.create_tag().map(Seen::Text),
            Op::CreateCategory { secrecy: true } => run.create_secrecy_category().map(Seen::Text),
            Op::CreateCategory { .. } => run.create_integrity_category().map(Seen::Text),
            Op::Standing(None) => Ok(Seen::Standing(run.label()?, run.privileges()?)),
            Op::Standing(Some(id)) => {
                let other = run.instance(id);
                Ok(Seen::Standing(other.label()?, other.privileges()?))
            }
            Op::SetLabel(label) => run.set_label(&label).map(done),
            Op::Drop(privilege) => run.drop_privileges([privilege]).map(done),
            Op::Pass(id, capability) => run.instance(id).pass([capability]).map(done),
            Op::Assign(id, label, capabilities) => {
                let capabilities = Vec::from_iter(capabilities.iter().map(String::as_str));
                run.instance(id).relabel(&label, &capabilities).map(done)
            }
            Op::End(id) => run.instance(id).end().map(done),
            Op::Restore(id) => run.instance(id).restore().map(done),
            Op::Spawn(domain, label, privileges) => {
                let spawn = run.spawn(&domain).label(&label);
                let spawn = privileges.iter().fold(spawn, |it, name| it.privilege(name));
                spawn.start().map(|child| self.adopt(child))
            }
            Op::Duplicate(domain) => run
                .spawn(&domain)
                .inherit()
                .start()
                .map(|it| self.adopt(it)),
            Op::Shell(command, label) => {
                let output = run.spawn("sh").arg(command).label(&label).output()?;
                Ok(Seen::Text(String::from_utf8(output.stdout).unwrap()))
            }
            Op::Join(id) => {
                let output = self.children.remove(&id).unwrap().join()?;
                assert!(output.status.success(), "{output:?}");
                Ok(Seen::Nothing)
            }
            Op::Forget(id) => {
                self.children.remove(&id);
                Ok(Seen::Nothing)
            }
            Op::Call(domain) => difc_guest::client::<PuppetClient>(&domain)?
                .ping()
                .map(Seen::Number),
            Op::CallInstance(id) => self.client(id)?.ping().map(Seen::Number),
            Op::CreateRegion(size, label) => run.create_region(size, &label).map(Seen::Text),
            Op::Touch {
                region,
                right,
                mark,
            } => {
                let buffer = self
                    .touched
                    .insert(run.map_region(&region, right)?)
                    .buffer();
                if right == Right::ReadWrite {
                    buffer.set(0, buffer.get::<u64>(0)? | mark)?;
                }
                buffer.get(0).map(Seen::Number)
            }
            Op::Share { region, with } => {
                let block = difc_guest::region(&region)?.alloc_copy(b"shared")?;
                let copy = self.client(with)?.read(block.clone())?;
                Ok(Seen::Text(String::from_utf8(copy).unwrap()))
            }
            Op::Peek(name) => match self.touched.as_ref().filter(|region| region.name() == name) {
                Some(region) => region.buffer().get(0).map(Seen::Number),
                None => difc_guest::region(&name)?.buffer().get(0).map(Seen::Number),
            },
            Op::Mappings => Ok(Seen::Mappings(mappings())),
            Op::DestroyRegion(name) => run.destroy_region(&name).map(done),
            Op::DestroyTag(tag) => run.destroy_tag(&tag).map(done),
            Op::Limit(tag, ceiling) => run.limit_tag(&tag, ceiling).map(done),
            Op::Lend(tag, Some(id)) => run.instance(id).lend(&tag).map(done),
            Op::Lend(tag, None) => run.take_back(&tag).map(done),
            Op::CreateCommunicator { two_way: true } => run.create_two_way().map(Seen::Text),
            Op::CreateCommunicator { .. } => run.create_one_way().map(Seen::Text),
            Op::Open(name, end) => {
                let opened = run.open_communicator(&name, end)?;
                self.ends.insert((name, end), opened);
                Ok(Seen::Nothing)
            }
            Op::LabelEnd(name, end, label) => self.ends[&(name, end)].set_label(&label).map(done),
            Op::Send(name, end, mark) => {
                self.ends[&(name, end)].send(&mark.to_le_bytes()).map(done)
            }
            Op::Receive(name, end, timeout) => {
                match self.ends[&(name, end)].recv_timeout(timeout) {
                    Ok(Some(bytes)) => {
                        Ok(Seen::Number(u64::from_le_bytes(bytes.try_into().unwrap())))
                    }
                    Ok(None) => Ok(Seen::Closed),
                    Err(Error::Os(error)) if error.kind() == ErrorKind::TimedOut => {
                        Ok(Seen::Nothing)
                    }
                    Err(error) => Err(error),
                }
            }
            Op::Close(name, end) => {
                self.ends.remove(&(name, end));
                Ok(Seen::Nothing)
            }
            Op::TouchFile { path, write, mark } => {
                let mode = if write {
                    FileMode::ReadWrite
                } else {
                    FileMode::Read
                };
                let (file, mut word) = (run.open_file(path, mode)?, [0; 8]);
                file.read_at(&mut word, 0)?;
                // Tried either way: the descriptor has to refuse it.
                let marked = (u64::from_le_bytes(word) | mark).to_le_bytes();
                assert_eq!(file.write_all_at(&marked, 0).is_ok(), write);
                file.read_at(&mut word, 0)?;
                Ok(Seen::Number(u64::from_le_bytes(word)))
            }
            Op::FileLabel(path) => Ok(Seen::Standing(run.file_label(path)?, Vec::new())),
            Op::OpenDirectly(path) => Ok(File::open(path).map(drop).map(done)?),
            Op::RestoreItself => Err(difc_guest::restore()),
            Op::Feed(input) => run
                .spawn("sh")
                .arg("cat")
                .input(input)
                .output()
                .map(|it| Seen::Text(String::from_utf8(it.stdout).unwrap())),
            Op::Authenticate(domain) => {
                let (entry, user, secret) = ("read".into(), "ada".into(), Vec::new());
                let request = Request::Authenticate {
                    domain,
                    entry,
                    user,
                    secret,
                };
                assert_eq!(
                    nix::unistd::read(&ask(&request).unwrap().1[0], &mut [0]),
                    Ok(1)
                );
                Ok(Seen::Nothing)
            }
            Op::Redeem(caller) => {
                let entry = "read".into();
                match ask(&Request::Redeem { caller, entry }).unwrap().0 {
                    Reply::Permit(user) => Ok(user.map_or(Seen::Nothing, Seen::Text)),
                    other => panic!("{other:?}"),
                }
            }
            Op::Chmod(path) => {
                Ok(std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).map(done)?)
            }
        }
    }

    fn adopt(&mut self, child: Child) -> Seen {
        let id = child.id();
        self.children.insert(id, child);
        Seen::Number(id)
    }

    /// The handle is kept, and with it the channel.
    fn client(&mut self, id: u64) -> Result<PuppetClient, Error> {
        let instance = difc_guest::runtime()?.instance(id);
        let client = instance.client();
        self.called.push(instance);
        client
    }
}

fn mappings() -> Vec<(usize, bool)> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let regions = maps.lines().filter(|line| line.contains("difc-region"));
    let mut found = Vec::from_iter(regions.map(|line| {
        let (range, rest) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).unwrap());
        (end - start, rest.starts_with("rw"))
    }));
    found.sort_unstable();
    found
}

fn serve() -> Result<(), Error> {
    if let Some(file) = std::env::var_os("AWAIT") {
        eventually(|| Path::new(&file).exists());
    }
    difc_guest::serve(PuppetServer(Strings::default()))
}

difc_guest::dispatch![("p", serve), ("q", serve), ("r", serve), ("kid", serve)];

/// A policy of `head` and of puppets with these keys, all of which the host may call. `kid` starts
/// on demand.
pub fn policy(head: &str, domains: &[(&str, &str)]) -> String {
    let names = Vec::from_iter(domains.iter().map(|(name, _)| name));
    let tables = domains.iter().map(|(name, keys)| {
        let start = if *name == "kid" {
            "start = 'on-demand'"
        } else {
            "stdout = 'null'\nstderr = 'null'"
        };
        let entries = "entries = { perform.callers = ['host'], ping = {}, read = {} }";
        format!("[domains.{name}]\nexec = 'self'\n{start}\n{entries}\n{keys}\n")
    });
    format!(
        "version = 1\nhost.calls = {names:?}\n{head}\n{}",
        String::from_iter(tables)
    )
}

pub fn launch_in(folder: &Path, head: &str, domains: &[(&str, &str)]) -> Monitor {
    let application = Application::parse(&policy(head, domains), folder, &Vars::new());
    let started = application.and_then(|it| Monitor::start(&it));
    started.unwrap_or_else(|error| panic!("{error}"))
}

pub fn launch(head: &str, domains: &[(&str, &str)]) -> Monitor {
    launch_in(Path::new("/"), head, domains)
}

/// The host's hold on one puppet.
#[derive(Clone)]
pub struct Actor {
    pub id: u64,
    client: PuppetClient,
}

impl Actor {
    pub fn of(monitor: &Monitor, domain: &str) -> Self {
        Self::with(monitor.client(domain).unwrap())
    }

    pub fn at(monitor: &Monitor, id: u64) -> Self {
        Self::with(monitor.runtime().instance(id).client().unwrap())
    }

    fn with(client: PuppetClient) -> Self {
        let id = client.ping().unwrap();
        Self { id, client }
    }

    pub fn tries(&self, op: Op) -> Result<Seen, String> {
        self.client.perform(op).unwrap()
    }

    /// For an operation that it does not live to answer.
    pub fn dies_of(&self, op: Op) {
        assert!(matches!(
            self.client.perform(op),
            Err(Error::Crashed { .. })
        ));
    }

    #[track_caller]
    pub fn does(&self, op: Op) -> Seen {
        self.tries(op).unwrap()
    }

    #[track_caller]
    pub fn makes(&self, op: Op) -> String {
        match self.does(op) {
            Seen::Text(name) => name,
            other => panic!("{other:?}"),
        }
    }

    /// Asserts a refusal that says `why`, and that leaves the label and the mappings as they were.
    #[track_caller]
    pub fn is_refused(&self, op: Op, why: &str) {
        let state = || [Op::Standing(None), Op::Mappings].map(|op| self.does(op));
        let (before, refusal) = (state(), self.tries(op).unwrap_err());
        assert!(refusal.contains(why), "{refusal}");
        assert_eq!(before, state());
    }

    #[track_caller]
    pub fn spawns(&self, monitor: &Monitor, label: Label, privileges: &[&str]) -> Self {
        let privileges = privileges.iter().map(ToString::to_string).collect();
        match self.does(Op::Spawn("kid".into(), label, privileges)) {
            Seen::Number(id) => Self::at(monitor, id),
            other => panic!("{other:?}"),
        }
    }
}

pub fn public() -> Label {
    Label::default()
}

pub fn secret(tag: &str) -> Label {
    public().with_secrecy(tag)
}

pub fn touch(region: &str, right: Right, mark: u64) -> Op {
    let region = region.to_owned();
    Op::Touch {
        region,
        right,
        mark,
    }
}
