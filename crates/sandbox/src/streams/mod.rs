//! The standard streams of every domain: pipes, files and the launcher's terminal.

mod relay;

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal};
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use difc_core::Verified;
use difc_core::labels::Direction;
use difc_core::spec::{Domain, Resource, Spec, Stream};
use nix::fcntl::{self, FcntlArg, OFlag};
use nix::sys::stat::Mode;

pub use self::relay::{Relay, SizeBound};
use crate::deferred_close;
use crate::error::Error;

use crate::files::{open_without_links, own_link};

/// One domain's ends of its streams, and what has to run for them to flow.
#[derive(Debug)]
pub struct Streams {
    pub stdio: [File; 3],
    /// Those of `fds` that only lead out, each with its number.
    pub further: Vec<(RawFd, File)>,
    pub input: Option<Relay>,
    pub outputs: Vec<Relay>,
    /// The pipes that lead to the host, each with its number in the domain.
    pub logs: Vec<(RawFd, File)>,
}

impl Streams {
    /// A handle for each file that is written, which lapses once all has been delivered to it.
    pub fn files(&self) -> Vec<Weak<File>> {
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
pub struct Wiring {
    spec: Verified,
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
    pub fn new(spec: &Verified) -> Result<Self, Error> {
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
        for (path, _) in output_files(spec) {
            files.insert(path.into(), open_output(path).map_err(unwritable(path))?);
        }
        let (mut readers, mut writers) = (HashMap::new(), HashMap::new());
        for (position, _) in spec
            .domains
            .iter()
            .enumerate()
            .filter(|(_, domain)| *domain.stream(0) == Stream::FromPipe)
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
            spec: spec.clone(),
            terminal,
            turns,
            terminal_is_set: spec
                .domains
                .iter()
                .any(|domain| has_terminal(domain) || inherits_a_terminal(domain)),
            readers,
            writers,
            files,
        })
    }

    /// Empties the files that are not appended to. This comes after the launch, so that one which
    /// fails loses nothing, and before any relay runs.
    pub fn truncate_files(&self) -> Result<(), Error> {
        let mut replaced =
            output_files(&self.spec).filter(|(path, append)| !append && path.is_file());
        replaced.try_for_each(|(path, _)| self.files[path].set_len(0).map_err(unwritable(path)))
    }

    /// Closes all that these domains do not use, so that the others' peers can see the end. Only
    /// these can be connected afterwards.
    pub fn keep_for(&mut self, domains: impl Iterator<Item = usize>) {
        let (mut readers, mut writers, mut files) = (
            take(&mut self.readers),
            take(&mut self.writers),
            take(&mut self.files),
        );
        let terminal = take(&mut self.terminal);
        for position in domains {
            self.terminal.clone_from(&terminal);
            self.readers.extend(readers.remove_entry(&position));
            for (_, stream) in self.spec.domains[position].streams() {
                match stream {
                    Stream::ToPipe(reader) => self.writers.extend(writers.remove_entry(reader)),
                    Stream::ToFile { path, .. } => self.files.extend(files.remove_entry(path)),
                    _ => {}
                }
            }
        }
        // One pipe to a thread, so that its reader can hold up no other's.
        for (position, reader) in readers {
            deferred_close::close((reader, writers.remove(&position)));
        }
        writers.into_values().for_each(deferred_close::close);
    }

    /// Makes the streams of the domain at `position`. Those that lead to its spawner are /dev/null so far.
    pub fn connect(&self, position: usize) -> io::Result<Streams> {
        let domain = &self.spec.domains[position];
        let (mut input, mut outputs) = (None, Vec::new());
        let stdin = match domain.stream(0) {
            Stream::FromPipe => self.readers[&position].try_clone()?,
            Stream::Terminal if has_terminal(domain) => self.terminal[0].try_clone()?,
            Stream::Terminal => {
                match one_way(domain, &self.terminal[0], OpenOptions::new().read(true)) {
                    Some(device) => device,
                    None => {
                        let (reader, writer) = input_pipe()?;
                        input = Some(Relay {
                            from: self.terminal[0].try_clone()?,
                            to: Arc::new(writer),
                            turn: None,
                            bound: None,
                        });
                        reader
                    }
                }
            }
            _ => File::open("/dev/null")?,
        };
        let mut logs = Vec::new();
        let mut standard = |number| {
            if *domain.stream(number) != Stream::ToHost {
                return self.output(domain, number, &mut outputs);
            }
            let (reader, writer) = pipe()?;
            fcntl::fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            logs.push((number, reader));
            Ok(writer)
        };
        let stdout = standard(1)?;
        // One descriptor for both keeps what they print in order.
        let together = domain.stream(1) == domain.stream(2)
            && *domain.stream(1) != Stream::ToHost
            && (*domain.stream(1) != Stream::Terminal
                || (!self.is_direct(domain, 1) && Arc::ptr_eq(&self.turns[0], &self.turns[1])));
        let stderr = if together {
            stdout.try_clone()?
        } else {
            standard(2)?
        };
        let further = domain
            .streams()
            .filter(|(number, stream)| *number > 2 && !stream.mode(*number).moves(Direction::In));
        let further =
            further.map(|(number, _)| Ok((number, self.output(domain, number, &mut outputs)?)));
        Ok(Streams {
            further: further.collect::<io::Result<_>>()?,
            stdio: [stdin, stdout, stderr],
            input,
            outputs,
            logs,
        })
    }

    /// Whether a domain gets one of the launcher's outputs as it is. In a view a file or a socket is
    /// relayed, or else the monitor would have to check the calls on modes and times.
    fn is_direct(&self, domain: &Domain, fd: usize) -> bool {
        let is_relayed = |file: std::fs::Metadata| file.is_file() || file.file_type().is_socket();
        has_terminal(domain)
            && !(domain.view.is_some() && self.terminal[fd].metadata().is_ok_and(is_relayed))
    }

    fn output(&self, domain: &Domain, number: RawFd, relays: &mut Vec<Relay>) -> io::Result<File> {
        let (outlet, fd) = (domain.stream(number), if number == 2 { 2 } else { 1 });
        let to = match outlet {
            Stream::ToPipe(reader) => Arc::clone(&self.writers[reader]),
            Stream::Terminal if self.is_direct(domain, fd) => return self.terminal[fd].try_clone(),
            Stream::Terminal if self.terminal_is_set => Arc::clone(&self.terminal[fd]),
            Stream::Terminal => {
                match one_way(domain, &self.terminal[fd], OpenOptions::new().write(true)) {
                    Some(device) => return Ok(device),
                    None => Arc::clone(&self.terminal[fd]),
                }
            }
            Stream::ToFile { path, .. } => Arc::new(self.files[path].try_clone()?),
            _ => return OpenOptions::new().write(true).open("/dev/null"),
        };
        let (from, writer) = pipe()?;
        let turn = (*outlet == Stream::Terminal).then(|| Arc::clone(&self.turns[fd - 1]));
        relays.push(Relay {
            from,
            to,
            turn,
            bound: None,
        });
        Ok(writer)
    }
}

/// Each with whether it is appended to.
fn output_files(spec: &Spec) -> impl Iterator<Item = (&Path, bool)> {
    spec.domains
        .iter()
        .flat_map(Domain::streams)
        .filter_map(|(_, outlet)| match outlet {
            Stream::ToFile { path, append } => Some((path.as_path(), *append)),
            _ => None,
        })
}

fn has_terminal(domain: &Domain) -> bool {
    domain.has(&Resource::Terminal)
}

/// Any device counts, since the descriptor is not ours to ask.
fn inherits_a_terminal(domain: &Domain) -> bool {
    let is_device = |number| {
        std::fs::metadata(format!("/proc/self/fd/{number}"))
            .is_ok_and(|file| file.file_type().is_char_device())
    };
    domain
        .streams()
        .any(|(number, stream)| *stream == Stream::Inherited && is_device(number))
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::cannot(format!("write to `{}`", path.display()), error)
}

fn same_file(a: &File, b: &File) -> io::Result<bool> {
    let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
    Ok(identity(a)? == identity(b)?)
}

/// Opens a terminal device afresh in one direction, so that the domain still sees a terminal.
/// A view gets none, since it may set the modes of the terminals that it holds.
fn one_way(domain: &Domain, stream: &File, direction: &mut OpenOptions) -> Option<File> {
    // Opening the master side of a pseudo-terminal again would make a new one.
    let is_master = stream.metadata().ok()?.rdev() == nix::sys::stat::makedev(5, 2);
    let link = (stream.is_terminal() && !is_master && domain.view.is_none())
        .then(|| own_link(stream.as_fd()))?;
    direction.custom_flags(libc::O_NOCTTY).open(link).ok()
}

/// `path` is the real path that was checked, so a symlink in it now has been planted since.
fn open_output(path: &Path) -> io::Result<File> {
    // Not blocking at first, or a FIFO with no reader would hang the launch.
    let flags =
        OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND | OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
    let file = open_without_links(fcntl::AT_FDCWD, path, flags)?;
    fcntl::fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file.into())
}
