//! A folder and a user to run difc with.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::views::{by_mode, for_mode, in_view};

const NOBODY: u32 = 65534;
pub const ABI_CAP: &str = "DIFC_MAX_LANDLOCK_ABI";
pub const PATH: &str = "/usr/bin:/bin:/usr/local/bin:/usr/local/go/bin";

/// Stands for difc, and adds `--private` to a run that has no policy.
const WITH_PRIVATE: &str = r#"#!/bin/sh
difc=${0%/*}/plain/difc
[ "$1" = run ] || exec "$difc" "$@"
for word; do
  case $word in --) break ;; *.toml) exec "$difc" "$@" ;; esac
done
shift
exec "$difc" run --private "$@"
"#;

/// Runs a test as the current user and, if that is root, again as an ordinary one.
/// DIFC_TEST_ONE_USER leaves out root's turn, which halves the time under emulation.
pub fn as_each_user(test: impl Fn(&Bench)) {
    if !is_root() || std::env::var_os("DIFC_TEST_ONE_USER").is_none() {
        test(&Bench::new(None));
    }
    if is_root() {
        test(&Bench::new(Some(NOBODY)));
    }
}

/// A bench for the current user, unless that is root.
pub fn as_ordinary_user() -> Bench {
    Bench::new(is_root().then_some(NOBODY))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn landlock_abi() -> u32 {
    let out = Bench::new(None)
        .sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1))'");
    let abi = out.stdout.trim().parse().unwrap();
    std::env::var(ABI_CAP).map_or(abi, |cap| cap.parse::<u32>().unwrap().min(abi))
}

/// Commands run in `work`. `outside` holds a file `secret`, and `tmp` is TMPDIR.
pub struct Bench {
    root: tempfile::TempDir,
    user: Option<u32>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success with this output, and silence on standard error.
    #[track_caller]
    pub fn printed(&self, expected: &str) {
        assert_eq!(
            (self.code, &*self.stdout, &*self.stderr),
            (Some(0), expected, "")
        );
    }

    /// Asserts success with this output, and one warning, which mentions `words`.
    #[track_caller]
    pub fn warned(&self, expected: &str, words: &str) {
        self.failed(0, &[words]);
        assert_eq!(
            (&*self.stdout, self.stderr.matches("warning").count()),
            (expected, 1),
            "{self:#?}"
        );
    }

    /// Asserts this status, and that standard error mentions each of `words`.
    #[track_caller]
    pub fn failed(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{self:#?}");
        for word in words {
            assert!(
                self.stderr.contains(word),
                "no {word:?} in:\n{}",
                self.stderr
            );
        }
    }
}

impl Bench {
    pub fn new(user: Option<u32>) -> Self {
        let bench = Self {
            root: tempfile::tempdir().unwrap(),
            user,
        };
        fs::set_permissions(bench.root.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for folder in ["work", "outside", "tmp", "bin"] {
            bench.folder(&format!("../{folder}"));
        }
        bench.file("../outside/secret", "secret\n");
        // An ordinary user may not be able to reach the build folder. `cp` makes the copy because a
        // descriptor of ours, inherited by another test's child, would make the file busy.
        let binary = env!("CARGO_BIN_EXE_difc");
        let name = by_mode("../bin/difc", "../bin/plain/difc");
        bench.folder("../bin/plain");
        if fs::hard_link(binary, bench.path(name)).is_err() {
            assert!(
                Command::new("cp")
                    .arg(binary)
                    .arg(bench.path(name))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        if in_view() {
            bench.file("../bin/wrapper", WITH_PRIVATE);
            bench.sh("install ../bin/wrapper ../bin/difc").printed("");
        }
        bench
    }

    pub fn is_root(&self) -> bool {
        self.user.is_none() && is_root()
    }

    /// The absolute form of a path that is relative to `work`.
    pub fn path(&self, name: &str) -> PathBuf {
        let root = self.root.path().canonicalize().unwrap();
        name.strip_prefix("../")
            .map_or_else(|| root.join("work").join(name), |rest| root.join(rest))
    }

    pub fn own(&self, path: &Path) {
        lchown(path, self.user, self.user).unwrap();
    }

    pub fn folder(&self, name: &str) {
        fs::create_dir_all(self.path(name)).unwrap();
        self.own(&self.path(name));
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.own(&self.path(name));
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `app.toml`.
    pub fn policy(&self, body: &str) {
        self.file("app.toml", for_mode(&format!("version = 1\n{body}")));
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .envs(std::env::var_os(ABI_CAP).map(|cap| (ABI_CAP, cap)))
            .env("PATH", format!("{}:{PATH}", self.path("../bin").display()))
            .env("HOME", self.path("../tmp"))
            .env("TMPDIR", self.path("../tmp"))
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A shell script that is ended if it hangs. `difc` is in its PATH.
    pub fn script(&self, text: &str) -> Command {
        let mut command = self.command("timeout");
        command.args(["-s", "KILL", "120", "sh", "-c", text]);
        command
    }

    pub fn sh(&self, text: &str) -> Outcome {
        outcome(&mut self.script(text))
    }

    /// The scratch folders that exist at this moment.
    pub fn scratch(&self) -> Vec<PathBuf> {
        let all = fs::read_dir(self.path("../tmp"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        all.filter(|path| path.to_string_lossy().contains("/difc."))
            .collect()
    }

    /// Runs Python statements, and returns `ok` or the name of the error that stopped them.
    pub fn attempt(&self, launcher: &str, code: &str) -> String {
        let script = format!("{launcher} python3 -c \"$0\" \"$1\"");
        let out = outcome(
            self.script(&script)
                .args([include_str!("attempt.py"), code]),
        );
        assert_eq!(
            (out.code, &*out.stderr),
            (Some(0), ""),
            "{launcher}: {code}"
        );
        out.stdout.trim().to_owned()
    }

    /// Asserts that `code` fails with `errno` under `grants`, and succeeds unconfined.
    #[track_caller]
    pub fn refuses(&self, grants: &str, code: &str, errno: &str) {
        assert_refused(
            &self.attempt(&format!("difc run {grants} --"), code),
            errno,
            code,
        );
        assert_eq!(self.attempt("", code), "ok", "control: {code}");
    }

    #[track_caller]
    pub fn allows(&self, grants: &str, code: &str) {
        assert_eq!(
            self.attempt(&format!("difc run {grants} --"), code),
            "ok",
            "{code}"
        );
    }
}

/// Asserts that `code` failed with `errno`. A view may instead say that the thing is not there, or is read-only.
#[track_caller]
pub fn assert_refused(found: &str, errno: &str, code: &str) {
    let is_absent = in_view() && ["ENOENT", "ESRCH", "ECONNREFUSED", "EROFS"].contains(&found);
    assert!(
        found == errno || is_absent,
        "{found} and not {errno}: {code}"
    );
}

pub fn outcome(command: &mut Command) -> Outcome {
    let out = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        code: out.status.code(),
        stdout: text(&out.stdout),
        stderr: text(&out.stderr),
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "still waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}
