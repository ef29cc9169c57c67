//! What `explain` says of a generated policy is what its domains meet when they try.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use difc_monitor::{Application, Monitor, Vars};
use difc_policy::{Action, Question};
use fastrand::Rng;
use nix::sched::{CloneFlags, unshare};

use crate::not_run::not_run;

const FOLDERS: [&str; 5] = ["a", "a/sub", "a/sub/deep", "b", "b/sub"];
const FILES: [&str; 7] = [
    "top",
    "a/f",
    "a/other",
    "a/sub/g",
    "a/sub/deep/h",
    "b/f",
    "b/sub/g",
];
const LINKS: [(&str, &str); 2] = [("to-sub", "a/sub"), ("b/to-f", "../a/f")];
const NEW_FILES: [&str; 5] = ["new", "a/new", "a/sub/new", "to-sub/deep/new", "b/new"];
const READABLE: [&str; 10] = [
    "/proc/self/fd",
    "/usr/bin/env",
    "/etc/passwd",
    "/etc/shadow",
    "/etc/hosts",
    "/proc/self/status",
    "/proc/self/net/dev",
    "/proc/cpuinfo",
    "/dev/stdin",
    "/dev/random",
];
const READ_WRITE: [&str; 5] = [
    "/dev/null",
    "/dev/zero",
    "/dev/urandom",
    "/proc/self/comm",
    "/proc/self/oom_score_adj",
];
const SERVERS: [&str; 5] = [
    "127.0.0.1:53",
    "127.0.0.1:7001",
    "127.0.0.2:7001",
    "127.0.0.1:7002",
    "[::1]:7002",
];
const SERVER_SOCKETS: [&str; 2] = ["unix:server.sock", "unix:b/server.sock"];
const VACANT: [&str; 6] = [
    "127.0.0.1:8001",
    "127.0.0.2:8001",
    "0.0.0.0:8001",
    "127.0.0.1:8002",
    "[::1]:8002",
    "unix:own.sock",
];

#[difc_guest::service]
trait Probe {
    fn attempt(&mut self, action: &str, target: &str) -> Result<(), String>;
    fn open(&mut self);
    fn guarded(&mut self);
}

struct Prober;

impl Probe for Prober {
    fn attempt(&mut self, action: &str, target: &str) -> Result<(), String> {
        attempt(action, target).map_err(|error| error.to_string())
    }

    fn open(&mut self) {}

    fn guarded(&mut self) {}
}

fn serve() -> difc_guest::Result<()> {
    difc_guest::serve(ProbeServer(Prober))
}

difc_guest::dispatch![("left", serve), ("right", serve)];

/// Questions are about real files, and not about what a view has in their place.
fn is_real(file: &File) -> Result<(), Box<dyn std::error::Error>> {
    let is_in_skeleton = std::os::unix::process::parent_id() == 0
        && file.metadata()?.dev() == fs::metadata("/")?.dev();
    if is_in_skeleton {
        Err("it is the view's own".into())
    } else {
        Ok(())
    }
}

fn attempt(action: &str, target: &str) -> Result<(), Box<dyn std::error::Error>> {
    match (action, target.split_once(':').unwrap_or_default()) {
        ("read", ("file", path)) => is_real(&File::open(path)?)?,
        ("write", ("file", path)) if path.ends_with("/new") => {
            is_real(&File::create_new(path).and_then(|file| fs::remove_file(path).map(|()| file))?)?
        }
        ("write", ("file", path)) => drop(OpenOptions::new().write(true).open(path)?),
        ("read", ("region", name)) => drop(difc_guest::region(name)?.buffer().to_vec()?),
        ("write", ("region", name)) => difc_guest::region(name)?.buffer().write(0, b"x")?,
        ("connect", ("unix", path)) => drop(UnixStream::connect(path)?),
        ("connect", _) => drop(TcpStream::connect(target)?),
        ("listen", ("unix", path)) => drop(UnixListener::bind(path)?),
        ("listen", _) => drop(TcpListener::bind(target)?),
        ("spawn", _) => drop(difc_guest::runtime()?.spawn(target).start()?),
        _ => {
            let (domain, entry) = target.split_once('.').unwrap();
            difc_guest::client::<difc_guest::Client>(domain)?.call::<()>(entry, &())?;
        }
    }
    Ok(())
}

/// Some of `choices`, as a list in TOML.
fn some(rng: &mut Rng, choices: &[&str]) -> String {
    let chosen = choices
        .iter()
        .filter(|_| rng.usize(..choices.len().max(2)) < 1);
    format!("[{}]", Vec::from_iter(chosen.copied()).join(", "))
}

fn domain(rng: &mut Rng, name: &str, other: &str) -> String {
    let files = [
        "'top'",
        "'a'",
        "'a/f'",
        "'a/sub'",
        "'to-sub'",
        "'b'",
        "'b/sub/g'",
        "'b/to-f'",
        "{ path = 'a', except = ['sub/deep'] }",
        "{ path = 'a', except = ['f'] }",
        "{ path = 'b', except = ['sub/g', 'absent'] }",
        "'/dev/urandom'",
        "{ path = 'a', except = ['**/h'] }",
    ];
    let connect = [
        "7001",
        "7002",
        "'127.0.0.1:7001'",
        "'127.0.0.2:7001'",
        "'localhost:7002'",
        "'unix:server.sock'",
        "'unix:b/server.sock'",
    ];
    let listen = [
        "8001",
        "'127.0.0.1:8001'",
        "'0.0.0.0:8001'",
        "'localhost:8002'",
        "'[::]:8002'",
    ];
    let mut text = format!(
        "[domains.{name}]\nexec = 'self'\nstdout = 'null'\nstderr = 'null'\nsystem = {}\nread = {}\nwrite = {}\ncalls = {}\nspawns = {}\nentries = {{ attempt.callers = ['host'], open = {{}}, guarded.callers = {} }}\n",
        rng.u8(..4) > 0,
        some(rng, &files),
        some(
            rng,
            &[
                &files[..],
                &["{ path = 'a', read_only = ['sub', '*r'], except = ['sub/deep'] }"]
            ]
            .concat()
        ),
        some(rng, &[&format!("'{other}.open'"), &format!("'{other}'")]),
        some(rng, &["'job'"]),
        rng.choice(["['host']".to_owned(), format!("['{other}']")])
            .unwrap(),
    );
    match rng.u8(..6) {
        0 => text += "syscalls.base = 'compute'\n",
        1 => text += "secrecy = ['t']\n",
        2 if name == "left" => text += "listen = ['unix:own.sock']\n",
        _ => {
            text += &format!(
                "connect = {}\nlisten = {}\n",
                some(rng, &connect),
                some(rng, &listen)
            )
        }
    }
    text
}

fn policy(rng: &mut Rng) -> String {
    let region = |rng: &mut Rng| {
        rng.choice([
            "",
            ", secrecy = ['t']",
            ", integrity = ['t']",
            ", domains = ['left']",
        ])
        .unwrap()
    };
    format!(
        "version = 1\ntags.names = ['t']\nhost.calls = ['left.attempt', 'right.attempt']\nregions.r = {{ size = 64{} }}\nregions.s = {{ size = 64{} }}\n{}\ndomains.job = {{ exec = ['true'], start = 'on-demand' }}\n{}{}",
        region(rng),
        region(rng),
        if rng.u8(..4) == 0 {
            "files.'a/sub'.secrecy = ['t']"
        } else {
            ""
        },
        domain(rng, "left", "right"),
        domain(rng, "right", "left"),
    )
}

/// Every question about files and the network. An unconfined process can do all of it.
fn accesses(folder: &Path) -> Vec<(Action, String)> {
    let at = |name: &str| match name.strip_prefix("unix:") {
        Some(socket) => format!("unix:{}", folder.join(socket).display()),
        None if name.contains(':') => name.to_owned(),
        None => format!("file:{}", folder.join(name).display()),
    };
    let both = [&FILES[..], &["to-sub/g", "b/to-f"], &READ_WRITE].concat();
    let kinds = [
        (Action::Read, [&both[..], &FOLDERS, &READABLE].concat()),
        (
            Action::Write,
            [&both[..], &NEW_FILES, &["/dev/stderr"]].concat(),
        ),
        (Action::Connect, [&SERVERS[..], &SERVER_SOCKETS].concat()),
        (Action::Listen, VACANT.to_vec()),
    ];
    kinds
        .iter()
        .flat_map(|(action, names)| names.iter().map(|name| (*action, at(name))))
        .collect()
}

fn furnish(folder: &Path) {
    FOLDERS
        .iter()
        .for_each(|name| fs::create_dir(folder.join(name)).unwrap());
    FILES
        .iter()
        .for_each(|name| fs::write(folder.join(name), name).unwrap());
    LINKS
        .iter()
        .for_each(|(name, target)| symlink(target, folder.join(name)).unwrap());
    for address in SERVERS {
        let server = TcpListener::bind(address).unwrap();
        std::thread::spawn(move || server.incoming().for_each(drop));
    }
    for address in SERVER_SOCKETS {
        let server = UnixListener::bind(folder.join(&address["unix:".len()..])).unwrap();
        std::thread::spawn(move || server.incoming().for_each(drop));
    }
}

fn explore(folder: &Path, seeds: u64, in_view: bool) {
    let mut accesses = accesses(folder);
    // A view can listen anywhere in what is its own, and has no link that lies outside its grants.
    accesses.retain(|(action, target)| {
        !in_view || *action != Action::Listen && !target.contains("/to-")
    });
    for (action, target) in &accesses {
        attempt(action.as_str(), target)
            .unwrap_or_else(|error| panic!("unconfined, {action:?} {target}: {error}"));
    }
    if !in_view {
        fs::remove_file(folder.join("own.sock")).unwrap();
    }
    // By action and kind of target, how often it was refused and allowed.
    let (mut seen, mut wrong) = (BTreeMap::<_, [usize; 2]>::new(), BTreeMap::new());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let parse =
            |text: String| Some((Application::parse(&text, folder, &Vars::new()).ok()?, text));
        let mut candidates = std::iter::repeat_with(|| {
            policy(&mut rng).replace(
                "exec = 'self'",
                &format!("private = {in_view}\nexec = 'self'"),
            )
        })
        .filter_map(parse);
        let (application, text) = candidates
            .find(|(application, _)| !application.diagnostics().has_errors())
            .unwrap();
        let monitor =
            Monitor::start(&application).unwrap_or_else(|error| panic!("{error}\n{text}"));
        for (name, other) in [("left", "right"), ("right", "left")] {
            let probe: ProbeClient = monitor.client(name).unwrap();
            let regions = [Action::Read, Action::Write]
                .map(|action| ["region:r", "region:s"].map(|region| (action, region.to_owned())));
            let calls = ["open", "guarded"].map(|entry| (Action::Call, format!("{other}.{entry}")));
            let requests = regions
                .into_iter()
                .flatten()
                .chain(calls)
                .chain([(Action::Spawn, "job".to_owned())]);
            for (action, target) in accesses.iter().cloned().chain(requests) {
                let question = match target.strip_prefix("file:") {
                    Some(path) => application.about_file(name, action, path.as_ref()),
                    None => Question::new(name, action, &target),
                };
                let said = application.analysis().explain(&question.unwrap()).unwrap();
                let met = probe.attempt(action.as_str(), &target).unwrap();
                let kind = ["region:", "unix:"]
                    .into_iter()
                    .find(|kind| target.starts_with(kind));
                seen.entry((action.as_str(), kind)).or_default()[usize::from(met.is_ok())] += 1;
                if said.allowed != met.is_ok() {
                    wrong
                        .entry((action.as_str(), target, said.allowed))
                        .or_insert(format!("seed {seed}, `{name}` met {met:?} under\n{text}"));
                }
            }
        }
    }
    assert!(
        wrong.is_empty(),
        "{:#?}\n{}",
        wrong.keys(),
        wrong.values().next().unwrap()
    );
    assert!(
        seen.len() == if in_view { 8 } else { 10 }
            && seen.values().flatten().all(|count| *count > 0),
        "{seen:?}"
    );
}

#[test]
fn explain_agrees_with_the_kernel() {
    // The threads and domains that this thread starts have a network of their own.
    let in_view = crate::views::in_view();
    let test = || {
        if let Err(errno) = unshare(CloneFlags::CLONE_NEWNET) {
            return not_run(&format!("it takes root to make a network ({errno})"));
        }
        let loopback_up = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))";
        assert!(
            Command::new("python3")
                .args(["-c", loopback_up])
                .status()
                .unwrap()
                .success()
        );
        let folder = tempfile::tempdir().unwrap();
        furnish(folder.path());
        explore(
            &folder.path().canonicalize().unwrap(),
            std::env::var("DIFC_SEEDS").map_or(40, |count| count.parse().unwrap()),
            in_view,
        );
    };
    std::thread::scope(|scope| scope.spawn(test).join().unwrap());
}
