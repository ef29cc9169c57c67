//! The standard streams of every domain: pipes, files and the launcher's terminal.

mod relay;

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal};
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use nix::fcntl::{self, FcntlArg, OFlag, OpenHow, ResolveFlag};
use nix::sys::stat::Mode;

pub(crate) use self::relay::Relay;
use crate::aside;
use crate::error::Error;
use crate::plan::{Inlet, Outlet, Plan};
use crate::resolve::own_link;

/// One domain's ends of its streams, and what has to run for them to flow.
#[derive(Debug)]
pub(crate) struct Streams {
    pub stdio: [File; 3],
    /// Those of `fds` that only lead out, each with its number.
    pub further: Vec<(RawFd, File)>,
    pub input: Option<Relay>,
    pub outputs: Vec<Relay>,
}

impl Streams {
    /// A handle for each file that is written, which lapses once all has been delivered to it.
    pub(crate) fn files(&self) -> Vec<Weak<File>> {
        // Pipes and the terminal are shared with the wiring, and may never be read.
        let own = self
            .outputs
            .iter()
            .filter(|relay| Arc::strong_count(&relay.to) == 1);
        own.map(|relay| Arc::downgrade(&relay.to)).collect()
    }
}

/// What domains share while any of them may still be started.
#[derive(Debug)]
pub(crate) struct Wiring {
    /// The launcher's standard streams.
    terminal: Vec<Arc<File>>,
    /// For the relays to its output and its error output.
    turns: [Arc<Mutex<()>>; 2],
    /// Whether a domain can set the terminal's modes and size, which all who hold it can read.
    pub terminal_is_set: bool,
    /// By the reading domain's position: the two ends of the pipe into it.
    readers: HashMap<usize, File>,
    writers: HashMap<usize, Arc<File>>,
    files: HashMap<PathBuf, File>,
}

fn pipe() -> io::Result<(File, File)> {
    io::pipe().map(|(reader, writer)| (OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

/// One that its reader cannot open again for writing, through /proc/self/fd. Else an instance could
/// leave data there for another of its domain, whatever their labels, or for its clean successor.
fn input_pipe() -> io::Result<(File, File)> {
    let (reader, writer) = pipe()?;
    nix::sys::stat::fchmod(&reader, Mode::S_IRUSR)?;
    Ok((reader, writer))
}

impl Wiring {
    pub(crate) fn new(plans: &[Plan]) -> Result<Self, Error> {
        let copy = |fd: BorrowedFd<'_>| {
            let copy = fd.try_clone_to_owned().map(|fd| Arc::new(File::from(fd)));
            copy.map_err(|error| Error::cannot("use the standard streams", error))
        };
        let terminal = vec![
            copy(io::stdin().as_fd())?,
            copy(io::stdout().as_fd())?,
            copy(io::stderr().as_fd())?,
        ];
        let mut files = HashMap::new();
        for (path, _) in output_files(plans) {
            files.insert(path.into(), open_output(path).map_err(unwritable(path))?);
        }
        let (mut readers, mut writers) = (HashMap::new(), HashMap::new());
        for (position, _) in plans
            .iter()
            .enumerate()
            .filter(|(_, plan)| plan.input == Inlet::Pipe)
        {
            let (reader, writer) =
                input_pipe().map_err(|error| Error::cannot("create a pipe", error))?;
            readers.insert(position, reader);
            writers.insert(position, Arc::new(writer));
        }
        let mut turns: [Arc<Mutex<()>>; 2] = Default::default();
        if same_file(&terminal[1], &terminal[2]).unwrap_or(false) {
            turns[1] = Arc::clone(&turns[0]);
        }
        Ok(Self {
            terminal,
            turns,
            terminal_is_set: plans.iter().any(Plan::has_terminal),
            readers,
            writers,
            files,
        })
    }

    /// Empties the files that are not appended to. This comes after the launch, so that one which
    /// fails loses nothing, and before any relay runs.
    pub(crate) fn truncate_files(&self, plans: &[Plan]) -> Result<(), Error> {
        let mut replaced = output_files(plans).filter(|(path, append)| !append && path.is_file());
        replaced.try_for_each(|(path, _)| self.files[path].set_len(0).map_err(unwritable(path)))
    }

    /// Closes all that these domains do not use, so that the others' peers can see the end. Only
    /// these can be connected afterwards.
    pub(crate) fn keep_for<'a>(&mut self, plans: impl Iterator<Item = (usize, &'a Plan)>) {
        let (mut readers, mut writers, mut files) = (
            take(&mut self.readers),
            take(&mut self.writers),
            take(&mut self.files),
        );
        let terminal = take(&mut self.terminal);
        for (position, plan) in plans {
            self.terminal.clone_from(&terminal);
            self.readers.extend(readers.remove_entry(&position));
            for outlet in plan.outlets() {
                match outlet {
                    Outlet::Domain(reader) => self.writers.extend(writers.remove_entry(reader)),
                    Outlet::File { path, .. } => self.files.extend(files.remove_entry(path)),
                    Outlet::Terminal | Outlet::Null => {}
                }
            }
        }
        // One pipe to a thread, so that its reader can hold up no other's.
        for (position, reader) in readers {
            aside::close((reader, writers.remove(&position)));
        }
        writers.into_values().for_each(aside::close);
    }

    /// Makes the streams of the domain at `position`.
    pub(crate) fn connect(&self, position: usize, plan: &Plan) -> io::Result<Streams> {
        let (mut input, mut outputs) = (None, Vec::new());
        let stdin = match plan.input {
            Inlet::Null => File::open("/dev/null")?,
            Inlet::Pipe => self.readers[&position].try_clone()?,
            Inlet::Terminal if plan.has_terminal() => self.terminal[0].try_clone()?,
            Inlet::Terminal => match one_way(&self.terminal[0], OpenOptions::new().read(true)) {
                Some(device) => device,
                None => {
                    let (reader, writer) = input_pipe()?;
                    input = Some(Relay {
                        from: self.terminal[0].try_clone()?,
                        to: Arc::new(writer),
                        turn: None,
                    });
                    reader
                }
            },
        };
        let stdout = self.output(plan, 1, &plan.outputs[0], &mut outputs)?;
        // One descriptor for both keeps what they print in order.
        let together = plan.outputs[0] == plan.outputs[1]
            && (plan.outputs[0] != Outlet::Terminal
                || (!plan.has_terminal() && Arc::ptr_eq(&self.turns[0], &self.turns[1])));
        let stderr = if together {
            stdout.try_clone()?
        } else {
            self.output(plan, 2, &plan.outputs[1], &mut outputs)?
        };
        // None of these is the terminal.
        let further = plan
            .further
            .iter()
            .map(|(number, outlet)| Ok((*number, self.output(plan, 1, outlet, &mut outputs)?)));
        Ok(Streams {
            further: further.collect::<io::Result<_>>()?,
            stdio: [stdin, stdout, stderr],
            input,
            outputs,
        })
    }

    fn output(
        &self,
        plan: &Plan,
        fd: usize,
        outlet: &Outlet,
        relays: &mut Vec<Relay>,
    ) -> io::Result<File> {
        let to = match outlet {
            Outlet::Null => return OpenOptions::new().write(true).open("/dev/null"),
            Outlet::Domain(reader) => Arc::clone(&self.writers[reader]),
            Outlet::Terminal if plan.has_terminal() => return self.terminal[fd].try_clone(),
            Outlet::Terminal if self.terminal_is_set => Arc::clone(&self.terminal[fd]),
            Outlet::Terminal => match one_way(&self.terminal[fd], OpenOptions::new().write(true)) {
                Some(device) => return Ok(device),
                None => Arc::clone(&self.terminal[fd]),
            },
            Outlet::File { path, .. } => Arc::new(self.files[path].try_clone()?),
        };
        let (from, writer) = pipe()?;
        let turn = (*outlet == Outlet::Terminal).then(|| Arc::clone(&self.turns[fd - 1]));
        relays.push(Relay { from, to, turn });
        Ok(writer)
    }
}

/// Each with whether it is appended to.
fn output_files(plans: &[Plan]) -> impl Iterator<Item = (&Path, bool)> {
    plans
        .iter()
        .flat_map(Plan::outlets)
        .filter_map(|outlet| match outlet {
            Outlet::File { path, append } => Some((path.as_path(), *append)),
            _ => None,
        })
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::cannot(format!("write to `{}`", path.display()), error)
}

fn same_file(a: &File, b: &File) -> io::Result<bool> {
    let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
    Ok(identity(a)? == identity(b)?)
}

/// Opens a terminal device afresh in one direction, so that the domain still sees a terminal.
fn one_way(stream: &File, direction: &mut OpenOptions) -> Option<File> {
    // Opening the master side of a pseudo-terminal again would make a new one.
    let is_master = stream.metadata().ok()?.rdev() == nix::sys::stat::makedev(5, 2);
    let link = (stream.is_terminal() && !is_master).then(|| own_link(stream.as_fd()))?;
    direction.custom_flags(libc::O_NOCTTY).open(link).ok()
}

/// `path` is the real path that was checked, so a symlink in it now has been planted since.
fn open_output(path: &Path) -> io::Result<File> {
    // Not blocking at first, or a FIFO with no reader would hang the launch.
    let flags =
        OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND | OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .mode(Mode::from_bits_truncate(0o666))
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let file = fcntl::openat2(fcntl::AT_FDCWD, path, how)?;
    fcntl::fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file.into())
}
