//! What `#[isolate]` with `#[level]` expands to: a domain for each level, with an entry for each function.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, OnceLock, PoisonError};

use difc_guest::{Client, Rejection, Result, Service};
use difc_policy::Diagnostic;
use toml::{Table, Value};

use super::Monitor;
use crate::{Application, Error, ErrorKind, Vars};

/// The keys that the domain of an isolated function has unless a policy says otherwise.
pub(super) const CONFINED: &str = "syscalls = \"compute\"\nrestart = \"on-failure\"\n";

static ALL: Mutex<Vec<&Levelled>> = Mutex::new(Vec::new());
/// The level whose domain this process is.
static HERE: OnceLock<&str> = OnceLock::new();

thread_local! {
    static CREDENTIALS: RefCell<Option<(String, Vec<u8>)>> = const { RefCell::new(None) };
}

/// One isolated function that has a level. The fields are for the macro.
#[derive(Debug)]
pub struct Levelled {
    /// Its name.
    pub entry: &'static str,
    /// The level that a caller needs.
    pub level: &'static str,
    /// The level at which it runs, which is also its domain's name.
    pub domain: &'static str,
    /// Lines of that domain's table.
    pub keys: &'static str,
    /// Whether they give it an `auth`.
    pub has_auth: bool,
    /// Answers a request.
    pub answer: fn(&[u8], &mut Vec<u8>) -> Result<(), Rejection>,
}

fn functions() -> Vec<&'static Levelled> {
    let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner).clone();
    all.sort_by_key(|function| (function.domain, function.entry));
    all
}

struct Server(Vec<&'static Levelled>);

impl Service for Server {
    fn entries(&self) -> Vec<&str> {
        self.0.iter().map(|function| function.entry).collect()
    }

    fn levels(&self) -> Vec<(&str, &str)> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|function| (function.entry, function.level)),
        )
    }

    fn call(&mut self, entry: usize, request: &[u8], reply: &mut Vec<u8>) -> Result<(), Rejection> {
        (self.0.get(entry).ok_or(Rejection::BadRequest)?.answer)(request, reply)
    }
}

fn serve() -> Result<()> {
    let name = std::env::var(difc_guest_sys::wire::DOMAIN_VAR).unwrap_or_default();
    let mut own = functions();
    own.retain(|function| function.domain == name);
    if let Some(twins) = own.windows(2).find(|pair| pair[0].entry == pair[1].entry) {
        let why = format!(
            "two functions at level `{name}` are called `{}`",
            twins[0].entry
        );
        return Err(io::Error::other(why).into());
    }
    own.first().map(|function| HERE.set(function.domain));
    difc_guest::serve(Server(own))
}

impl Levelled {
    /// Runs before `main`, and before any [`dispatch`](Self::dispatch).
    pub fn register(&'static self) {
        ALL.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(self);
    }

    /// Runs before `main`. In the function's domain it serves all of that level, and never returns.
    pub fn dispatch(&self) {
        // A panic cannot leave a constructor, so it ends as it would in `main`.
        if std::panic::catch_unwind(|| difc_guest::dispatch([(self.domain, serve)])).is_err() {
            std::process::exit(101);
        }
    }

    /// Whether this process is its domain, where a call needs no message.
    pub fn is_here(&self) -> bool {
        HERE.get() == Some(&self.domain)
    }

    /// A client for its domain: this run's, or in a host one that starts with the first call.
    pub fn client(&self) -> Result<Client> {
        let client = match difc_guest::client::<Client>(self.domain) {
            Err(difc_guest::Error::NotADomain) => self.hosted()?,
            client => client?,
        };
        Ok(match CREDENTIALS.with_borrow(Clone::clone) {
            Some((user, secret)) => client.with_credentials(&user, secret),
            None => client,
        })
    }

    /// The same for a tokio runtime.
    #[cfg(feature = "tokio")]
    pub async fn client_async(&'static self) -> Result<Client> {
        difc_guest::__private::unblock(|| self.client()).await
    }

    fn hosted(&self) -> Result<Client> {
        static RUNNING: Mutex<BTreeMap<&str, Monitor>> = Mutex::new(BTreeMap::new());
        if self.has_auth {
            return Err(difc_guest::Error::Denied(format!(
                "`{}` needs authentication, which a host would skip: run this program under its `partitioned_policy`",
                self.entry
            )));
        }
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        if !running.contains_key(self.domain) {
            let (domains, tables) = for_host(|domain| domain == self.domain);
            let policy = format!("version = 1\nhost.calls = {domains:?}\n{tables}");
            let started = Application::parse(&policy, "/", &Vars::new())
                .and_then(|application| Monitor::start(&application));
            running.insert(self.domain, started.map_err(io::Error::other)?);
        }
        running[self.domain].client(self.domain)
    }
}

/// By domain, the lines of its table that the marks decide.
fn marks() -> BTreeMap<&'static str, String> {
    let mut domains = BTreeMap::new();
    for Levelled { domain, keys, .. } in functions() {
        let table = domains.entry(*domain);
        table
            .or_insert_with(|| format!("level = {domain:?}\n"))
            .push_str(keys);
    }
    domains
}

/// The names and the tables of the domains that are `wanted`. A host may call every level, so they need no order.
pub(super) fn for_host(wanted: impl Fn(&str) -> bool) -> (Vec<&'static str>, String) {
    let mut domains = marks();
    domains.retain(|domain, _| wanted(domain));
    let mut text = String::new();
    if !domains.is_empty() {
        let levels = BTreeSet::from_iter(functions().iter().flat_map(|it| [it.level, it.domain]));
        text += "\n[levels.above]\n";
        text.extend(levels.iter().map(|level| format!("{level:?} = []\n")));
    }
    for (domain, keys) in &domains {
        text += &format!(
            "\n[domains.{domain:?}]\nexec = \"self\"\n{CONFINED}stdout = \"host\"\nstderr = \"host\"\n{keys}"
        );
    }
    (domains.into_keys().collect(), text)
}

/// Runs `work`, whose calls to [`isolate`](crate::isolate)d functions above this domain's level show these
/// credentials. They hold on this thread alone.
pub fn with_credentials<T>(user: &str, secret: impl Into<Vec<u8>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<(String, Vec<u8>)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CREDENTIALS.set(self.0.take());
        }
    }
    let _outer = Restore(CREDENTIALS.replace(Some((user.into(), secret.into()))));
    work()
}

/// The policy `base`, with the domains and entries that this program's `#[level]`s on
/// [`isolate`](crate::isolate)d functions yield. It is for `difc check` and `difc run`.
///
/// `base` has the order of the levels, a `main` domain that runs this program, and any grants and claims.
/// Unless it says otherwise, each level's domain has the `exec` of `main`, can only compute and is restarted if it
/// fails, and `main` may call them all.
///
/// # Errors
/// If `base` is not TOML, has no `main`, or states a key that a mark decides. `difc check` finds other mistakes.
pub fn partitioned_policy(base: &str) -> Result<String, Error> {
    partition(base).map_err(|why| Error::new(ErrorKind::Policy, Diagnostic::error(why)))
}

fn partition(base: &str) -> Result<String, String> {
    const NO_MAIN: &str = "the base policy needs `main`, and that domain with an `exec`";
    let parse = |text: &str| text.parse::<Table>().map_err(|error| error.to_string());
    let (mut policy, marks) = (parse(base)?, marks());
    let name = policy
        .get("main")
        .and_then(Value::as_str)
        .ok_or(NO_MAIN)?
        .to_owned();
    if marks.contains_key(name.as_str()) {
        return Err(format!(
            "`main` cannot be `{name}`, which is the domain of that level"
        ));
    }
    let domains = policy
        .get_mut("domains")
        .and_then(Value::as_table_mut)
        .ok_or(NO_MAIN)?;
    let main = domains
        .get_mut(&name)
        .and_then(Value::as_table_mut)
        .ok_or(NO_MAIN)?;
    let exec = main.get("exec").ok_or(NO_MAIN)?.clone();
    main.entry("calls")
        .or_insert(Vec::from_iter(marks.keys().copied()).into());

    for (name, keys) in marks {
        let twins = |_| format!("two functions at level `{name}` have the same name");
        let domain = domains.entry(name).or_insert(Table::new().into());
        add(
            domain,
            parse(&keys).map_err(twins)?.into(),
            &format!("domains.{name}"),
        )?;
        for (key, value) in parse(CONFINED)?
            .into_iter()
            .chain([("exec".into(), exec.clone())])
        {
            domain
                .as_table_mut()
                .map(|table| table.entry(key).or_insert(value));
        }
    }
    Ok(policy.to_string())
}

fn add(base: &mut Value, marked: Value, path: &str) -> Result<(), String> {
    let (Value::Table(base), Value::Table(marked)) = (base, marked) else {
        return Err(format!(
            "the base policy states `{path}`, which the program's marks decide"
        ));
    };
    for (key, value) in marked {
        match base.get_mut(&key) {
            Some(stated) => add(stated, value, &format!("{path}.{key}"))?,
            None => drop(base.insert(key, value)),
        }
    }
    Ok(())
}
