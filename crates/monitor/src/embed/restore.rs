//! Restores that the host asks for.

use std::sync::mpsc;

use difc_policy::Diagnostic;

use super::Monitor;
use super::thread::HostRequest;
use crate::{Error, ErrorKind};

impl Monitor {
    /// Ends every instance of a domain, and has clean ones take their places.
    ///
    /// It gives the ids of the old instances once all their processes are gone, so every later call
    /// reaches a clean one. Calls in progress fail with [`Crashed`](difc_guest::Error::Crashed).
    ///
    /// ```
    /// # use difc_monitor::{Application, Monitor};
    /// #[difc_guest::service]
    /// trait Memo {
    ///     fn swap(&mut self, text: String) -> String;
    /// }
    ///
    /// impl Memo for String {
    ///     fn swap(&mut self, text: String) -> String {
    ///         std::mem::replace(self, text)
    ///     }
    /// }
    ///
    /// difc_guest::dispatch![("memo", || difc_guest::serve(MemoServer("initialised".to_owned())))];
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = r#"
    ///     version = 1
    ///     host.calls = ["memo"]
    ///     domains.memo = { exec = "self", checkpoint = true, entries.swap = {} }
    /// "#;
    /// let monitor = Monitor::start(&Application::parse(policy, ".", &Default::default())?)?;
    /// let memo: MemoClient = monitor.client("memo")?;
    /// memo.swap("secret".into())?;
    /// monitor.restore("memo")?;
    /// assert_eq!(memo.swap(String::new())?, "initialised");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Denied`](ErrorKind::Denied) if there is no such domain, or it starts on demand.
    pub fn restore(&self, domain: &str) -> Result<Vec<u64>, Error> {
        self.restore_chosen(domain, None)
    }

    /// [`restore`](Self::restore) for one instance. False if it had already gone.
    ///
    /// # Errors
    /// The same.
    pub fn restore_instance(&self, domain: &str, instance: u64) -> Result<bool, Error> {
        Ok(!self.restore_chosen(domain, Some(instance))?.is_empty())
    }

    fn restore_chosen(&self, name: &str, only: Option<u64>) -> Result<Vec<u64>, Error> {
        self.remote.check_owner()?;
        let rights = &self.remote.blueprint.rights;
        let domain = rights
            .position(name)
            .ok_or_else(|| format!("there is no domain `{name}`"))
            .and_then(|domain| rights.may_be_restored(domain).map(|()| domain))
            .map_err(|why| Error::new(ErrorKind::Denied, Diagnostic::error(why)))?;
        let (gone, ids) = mpsc::channel();
        self.remote
            .send(HostRequest::Restore { domain, only, gone });
        Ok(ids.into_iter().collect())
    }
}
