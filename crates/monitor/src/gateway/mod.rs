//! Starts the gateway of each domain that needs one. It is the `difc` program, which confines itself by a policy of its own, so
//! TLS and HTTP never enter the monitor.

mod orders;
mod reports;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use difc_core::Verified;
use difc_core::spec::Spec;
use difc_policy::Diagnostic;
use difc_sandbox::files::PathFd;
use difc_sandbox::net::send_descriptor;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, setsockopt, socketpair, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub(crate) use self::reports::Reports;
use crate::children::OwnChild;
use crate::error::{Error, ErrorKind};

/// How long a gateway may take to start, or to take a connection.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long it has to end, before it is killed.
const GRACE_MILLIS: u16 = 2000;
const ANSWER_BYTES: u64 = 8 << 10;

#[derive(Debug)]
pub(crate) struct Gateway {
    socket: UnixStream,
    pub certificates: Arc<PathFd>,
    /// Declared after `socket`, whose closing ends it.
    _process: Process,
}

#[derive(Debug)]
struct Process(OwnChild);

impl Drop for Process {
    fn drop(&mut self) {
        let child = &mut self.0.0;
        if let Ok(process) = pidfd_open(Pid::from_child(child), PidfdFlags::empty()) {
            let _ = poll(
                &mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)],
                GRACE_MILLIS,
            );
        }
        let _ = child.kill().and_then(|()| child.wait());
    }
}

/// By the domain's position. Every secret is read before any gateway starts.
pub(crate) fn start_all(
    spec: &Verified,
    program: Option<&Path>,
) -> Result<Vec<Option<Gateway>>, Error> {
    let secrets = orders::secrets(spec)?;
    let start = |(index, domain): (usize, &difc_core::spec::Domain)| {
        if !domain.has_gateway() {
            return Ok(None);
        }
        let program = program.map_or_else(|| find_difc(spec), |path| Ok(path.into()))?;
        let (policy, orders) = (
            orders::policy(spec, index, &program)?,
            orders::orders(domain, &secrets)?,
        );
        let started = Gateway::start(&program, &policy, &orders, spec.scratch.as_deref());
        started.map(Some).map_err(|error| {
            Error::cannot(
                format!("start the gateway of `{}`", domain.name.value),
                error,
            )
        })
    };
    spec.domains.iter().enumerate().map(start).collect()
}

/// The first in PATH that no domain could have put there.
fn find_difc(spec: &Spec) -> Result<PathBuf, Error> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let ways = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut ways = ways.map(|folder| crate::resolve::walk(&folder.join("difc")));
    let is_safe = |path: &PathBuf| spec.replacers(path).next().is_none();
    let found =
        ways.find(|way| way.real.is_file() && way.links.iter().chain([&way.real]).all(is_safe));
    found.map(|way| way.real).ok_or_else(|| {
        let problem = Diagnostic::error("a gateway needs the program `difc`, which is not in PATH");
        Error::new(
            ErrorKind::System,
            problem.help("install it, or name it with `Application::with_gateway`"),
        )
    })
}

impl Gateway {
    fn start(
        program: &Path,
        policy: &str,
        orders: &str,
        scratch: Option<&Path>,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(program);
        command
            .args(["gateway", "--policy", policy])
            .env_clear()
            .current_dir("/");
        command.envs(scratch.map(|base| ("TMPDIR", base)));
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs));
        let _process = Process(OwnChild::spawn(&mut command)?);
        drop(command);
        // Declared after the process, so that an error closes it first.
        let socket = ours;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        writeln!(&socket, "{orders}")?;
        let mut answer = String::new();
        BufReader::new((&socket).take(ANSWER_BYTES)).read_line(&mut answer)?;
        let answer: Result<PathBuf, String> = serde_json::from_str(&answer)
            .map_err(|_| io::Error::other("it ended without an answer"))?;
        let certificates = Arc::new(PathFd::open(&answer.map_err(io::Error::other)?)?);
        // The supervisor waits for this.
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        Ok(Self {
            socket,
            certificates,
            _process,
        })
    }

    /// A socket on which one instance's connections go to it, and its reports on them come back.
    pub(crate) fn admit(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        setsockopt(
            &ours,
            sockopt::SendTimeout,
            &TimeVal::seconds(PATIENCE.as_secs().cast_signed()),
        )?;
        // If the gateway has ended, this leads nowhere, and so the instance has no way out.
        let _ = send_descriptor(self.socket.as_fd(), b"+", theirs.as_fd());
        Ok(ours)
    }
}
