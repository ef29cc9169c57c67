//! What `#[isolate]` expands to: a function's policy, and a monitor that starts with its first call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, OnceLock, PoisonError};

use difc_guest::{Client, Result};

use super::Monitor;
use super::levels::{self, CONFINED};
use crate::{Application, Vars};

static ALL: Mutex<Vec<&Isolated>> = Mutex::new(Vec::new());

/// One isolated function.
#[derive(Debug)]
pub struct Isolated {
    entry: &'static str,
    /// Gives a path that tells it from other functions of its name.
    path: fn() -> &'static str,
    /// Lines of its domain's table.
    keys: &'static str,
    starting: Mutex<()>,
    running: OnceLock<(Monitor, Client)>,
}

impl Isolated {
    /// For the macro.
    pub const fn new(entry: &'static str, path: fn() -> &'static str, keys: &'static str) -> Self {
        Self {
            entry,
            path,
            keys,
            starting: Mutex::new(()),
            running: OnceLock::new(),
        }
    }

    fn domain(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (self.path)().hash(&mut hasher);
        format!("{:.40}-{:08x}", self.entry, hasher.finish() >> 32)
    }

    /// Runs before `main`. In the function's own domain it serves, and never returns.
    pub fn register(&'static self, serve: fn() -> Result<()>) {
        // A panic cannot leave a constructor, so it ends as it would in `main`.
        let domain = self.domain();
        if std::panic::catch_unwind(|| difc_guest::dispatch([(&domain, serve)])).is_err() {
            std::process::exit(101);
        }
        ALL.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(self);
    }

    /// Starts its domain, unless that runs.
    pub fn client(&'static self) -> Result<&'static Client> {
        if let Some((_, client)) = self.running.get() {
            return Ok(client);
        }
        let _turn = self.starting.lock();
        if let Some((_, client)) = self.running.get() {
            return Ok(client);
        }
        let started = Application::parse(&policy(&[self], false), "/", &Vars::new())
            .and_then(|application| Monitor::start(&application));
        let monitor = started.map_err(std::io::Error::other)?;
        let client = monitor.client(&self.domain())?;
        Ok(&self.running.get_or_init(|| (monitor, client)).1)
    }

    /// The same for a tokio runtime.
    #[cfg(feature = "tokio")]
    pub async fn client_async(&'static self) -> Result<&'static Client> {
        match self.running.get() {
            Some((_, client)) => Ok(client),
            None => difc_guest::__private::unblock(|| self.client()).await,
        }
    }
}

fn policy(functions: &[&Isolated], with_levels: bool) -> String {
    let (levels, tables) = levels::for_host(|_| with_levels);
    let calls = functions.iter().map(|function| function.domain());
    let calls = Vec::from_iter(calls.chain(levels.into_iter().map(String::from)));
    let table = |(function, name): (&&Isolated, &String)| {
        let path = (function.path)().rsplit_once("::").unwrap_or_default().0;
        format!(
            "\n# {path}\n[domains.{name:?}]\nexec = \"self\"\n{CONFINED}stdout = \"host\"\nstderr = \"host\"\n{}",
            function.keys
        )
    };
    format!(
        "version = 1\n\n[host]\ncalls = {calls:?}\n{}{tables}",
        String::from_iter(functions.iter().zip(&calls).map(table))
    )
}

/// The policy of this program's [`isolate`](crate::isolate)d functions, which `difc check` and `difc graph` can read.
pub fn isolated_policy() -> String {
    let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner).clone();
    all.sort_by_key(|function| (function.path)());
    policy(&all, true)
}
