//! The monitor as part of a host program.

mod command;
mod events;
pub(crate) mod isolate;
pub(crate) mod levels;
mod logging;
mod restore;
mod thread;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use difc_guest::__private::Session;
use difc_guest::{Client, KeyedPool, Region, Runtime};
use difc_policy::{Signal, Vars};

pub use self::command::Command;
use self::events::Log;
pub use self::events::{Event, EventKind, Events};
use self::thread::{HostRequest, Remote};
use crate::{Application, Error};

/// A running application, whose domains this program can call.
///
/// It works from any thread, with or without an async runtime, and a process may have several. It
/// installs no signal handler, and reaps only its own children. Dropping it is
/// [`shutdown`](Self::shutdown) with the result ignored.
///
/// Start it after the program has daemonised and given up its privileges. A later change of user or
/// group ids ends the run, and in a fork every method fails and dropping it does nothing.
///
/// The [crate's documentation](crate) has an example.
#[derive(Debug)]
pub struct Monitor {
    session: Arc<Session>,
    remote: Remote,
    log: Arc<Log>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Monitor {
    /// Checks the policy in a file, and starts its domains.
    ///
    /// # Errors
    /// As for [`Application::load`] and [`start`](Self::start).
    pub fn launch(policy: impl AsRef<Path>) -> Result<Self, Error> {
        Self::start(&Application::load(policy, &Vars::new())?)
    }

    /// Starts the domains of an application from a string, a builder, or a file with variables.
    ///
    /// It returns once each has executed its program, but for those that wait for another to be
    /// ready, which [events](Self::events) report. Calls wait for their callee to serve.
    ///
    /// # Errors
    /// If the policy has no `[host]`, is unsound, or cannot be enforced here, or if a domain cannot
    /// be started. Nothing is left running.
    pub fn start(application: &Application) -> Result<Self, Error> {
        let started = application
            .blueprint(true, std::iter::empty())
            .and_then(|blueprint| {
                for warning in application
                    .at_launch()
                    .1
                    .iter()
                    .filter(|warning| warning.urgent)
                {
                    tracing::warn!("{}", difc_policy::printable(&warning.message));
                }
                thread::start(blueprint)
            });
        started.map_err(|error| error.in_text(application.text().clone()))
    }

    /// A client for the entries of `domain` that `[host]` may call: a [`Client`], or one that
    /// [`service`](difc_guest::service) made. It spreads calls over the domain's instances.
    ///
    /// # Errors
    /// [`Denied`](difc_guest::Error::Denied) if the host may call none of them.
    pub fn client<C: From<Client>>(&self, domain: &str) -> difc_guest::Result<C> {
        self.session.client(domain).map(C::from)
    }

    /// The keyed pool of a domain that has `pool` in the policy, and that `[host]` both calls and spawns.
    ///
    /// # Errors
    /// [`Denied`](difc_guest::Error::Denied) if it is not such a domain.
    pub fn pool<C: From<Client>>(&self, domain: &str) -> difc_guest::Result<KeyedPool<C>> {
        self.session.pool(domain)
    }

    /// The region of that name. The host may read and write every region but those per instance.
    ///
    /// ```
    /// # use difc_monitor::{Application, Monitor};
    /// use difc_guest::Buffer;
    ///
    /// #[difc_guest::service]
    /// trait Shout {
    ///     fn shout(&mut self, text: Buffer) -> bool;
    /// }
    ///
    /// impl Shout for () {
    ///     fn shout(&mut self, text: Buffer) -> bool {
    ///         text.to_vec().and_then(|copy| text.write(0, &copy.to_ascii_uppercase())).is_ok()
    ///     }
    /// }
    ///
    /// difc_guest::dispatch![("shouter", || difc_guest::serve(ShoutServer(())))];
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = r#"
    ///     version = 1
    ///     host.calls = ["shouter"]
    ///     regions.texts.size = "1MiB"
    ///     domains.shouter = { exec = "self", entries.shout = {} }
    /// "#;
    /// let monitor = Monitor::start(&Application::parse(policy, ".", &Default::default())?)?;
    /// let block = monitor.region("texts")?.alloc_copy(b"hello")?;
    /// assert!(monitor.client::<ShoutClient>("shouter")?.shout(block.clone())?);
    /// assert_eq!(block.to_vec()?, b"HELLO");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Denied`](difc_guest::Error::Denied) if there is no such region.
    pub fn region(&self, name: &str) -> difc_guest::Result<Region> {
        self.session.region(name)
    }

    /// Prepares to run an unmodified program to its end, for its output: an on-demand domain that
    /// `[host]` lists in `spawns`, with the label that it declares.
    ///
    /// To add to its label, to call it or to keep it running, use [`Runtime::spawn`], whose children
    /// always get a link to the monitor.
    pub fn command(&self, domain: &str) -> Command {
        Command::new(self.remote.clone(), self.runtime(), domain)
    }

    /// Labels at run time: for spawning instances with labels and calling them, and for making tags,
    /// regions and communicators. The host has every privilege, and controls every instance.
    pub fn runtime(&self) -> Runtime {
        self.session.runtime()
    }

    /// What has happened to the instances and what will, from the oldest event that is still kept.
    pub fn events(&self) -> Events {
        Events::new(Arc::clone(&self.log))
    }

    /// Passes a signal on to every domain that lists it in `signals`. The monitor catches none itself.
    pub fn signal(&self, signal: Signal) {
        if let Some(number) = crate::service::number(signal) {
            self.remote.send(HostRequest::Signal(number));
        }
    }

    /// Ends every domain, and waits until their processes are gone.
    ///
    /// New and queued calls fail with [`Ended`](difc_guest::Error::Ended), and those that are running have their
    /// domain's `stop.grace` to finish. [`serve`](difc_guest::serve) returns where only the host was left to call.
    /// What still runs then is ended as its `stop` says.
    ///
    /// # Errors
    /// If a region could not be written back to its file, output could not be delivered, or the
    /// monitor failed at some other part of its work during the run.
    pub fn shutdown(mut self) -> Result<(), Error> {
        self.stop()
    }

    /// [`shutdown`](Self::shutdown) for a tokio runtime, on which a `Monitor` should not be dropped instead. It goes on even if the
    /// future is dropped.
    #[cfg(feature = "tokio")]
    pub fn shutdown_async(self) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let stopping = difc_guest::__private::unblock(move || Ok(self.shutdown()));
        async { stopping.await.unwrap_or_else(|_| Err(Error::ended())) }
    }

    fn stop(&mut self) -> Result<(), Error> {
        let Some(thread) = self.thread.take() else {
            return Ok(());
        };
        if let Err(error) = self.remote.check_owner() {
            // The thread and the domains are the parent's.
            std::mem::forget(thread);
            return Err(error);
        }
        self.session.close();
        self.remote.send(HostRequest::End);
        thread.join().unwrap_or_else(|_| Err(Error::ended()))
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let (Err(error), Ok(())) = (self.stop(), self.remote.check_owner()) {
            tracing::error!(%error, "the run did not end cleanly");
        }
    }
}
