//! Labels at run time: tags, regions, instances and communicators that the policy does not list.

mod child;
mod communicator;
mod instance;
mod spawn;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use difc_guest_sys::run::{End, FileMode, Reply, Request};
use difc_guest_sys::wait::now;
use difc_guest_sys::wire::{self, Label, Right};
use nix::sys::epoll::{Epoll, EpollEvent, EpollTimeout};

pub use self::child::Child;
pub use self::communicator::Communicator;
pub use self::instance::Instance;
pub use self::spawn::{Spawn, as_command};
use crate::calls::Pool;
use crate::control::unexpected;
use crate::memory::Regions;
use crate::{Error, Region, Result, lock};

/// What a domain, or a host, may do with labels while it runs. Get it from [`runtime`](crate::runtime)
/// or from the host's `Monitor`. Clones are cheap.
///
/// Tags, categories and regions go by name, whether the policy declares them or they were made at
/// run time. A privilege is written as in a policy: the name of a category that is owned, or a
/// capability, `t+` or `t-`. A name is no secret and grants nothing.
///
/// The monitor decides every operation. One that it refuses changes nothing, and fails with
/// [`Error::Denied`] or [`Error::Quota`], which say why.
///
/// ```no_run
/// use difc_guest::Label;
///
/// let runtime = difc_guest::runtime()?;
/// let tenant = Label::default().with_secrecy(runtime.create_tag()?);
/// let heap = runtime.create_region(1 << 20, &tenant)?;
/// let worker = runtime.spawn("worker").label(&tenant).arg(&heap).start()?;
/// let answer: u64 = worker.client::<difc_guest::Client>()?.call("count", &())?;
/// # Ok::<(), difc_guest::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Runtime(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    regions: Arc<Regions>,
    /// A process has one channel to an instance, which it keeps while that runs: the monitor makes no second at once.
    pools: Mutex<HashMap<u64, Arc<Pool>>>,
}

impl Runtime {
    pub(crate) fn new(regions: Arc<Regions>) -> Self {
        Self(Arc::new(Shared {
            regions,
            pools: Mutex::default(),
        }))
    }

    pub(crate) fn regions(&self) -> &Arc<Regions> {
        &self.0.regions
    }

    /// Keeps its table of pools as it is, until the result is dropped.
    pub(crate) fn hold_pools(&self) -> impl Sized {
        lock(&self.0.pools)
    }

    pub(crate) fn pool_of(&self, instance: u64) -> Option<Arc<Pool>> {
        lock(&self.0.pools).get(&instance).cloned()
    }

    pub(crate) fn pools(&self) -> HashMap<u64, Arc<Pool>> {
        lock(&self.0.pools).clone()
    }

    /// Gives the pool that is kept for `instance`, which is `pool` unless it had one.
    pub(crate) fn keep_pool(&self, instance: u64, pool: &Arc<Pool>) -> Arc<Pool> {
        let mut pools = lock(&self.0.pools);
        // Only a host is told of each instance that ends.
        if pools.len() >= 16 && pools.len().is_power_of_two() {
            pools.retain(|_, pool| Arc::strong_count(pool) > 1 || !pool.is_unlinked());
        }
        Arc::clone(pools.entry(instance).or_insert_with(|| Arc::clone(pool)))
    }

    pub(crate) fn forget_pool(&self, instance: u64) -> Option<Arc<Pool>> {
        lock(&self.0.pools).remove(&instance)
    }

    /// Makes a tag, and gives its name. This instance gets both capabilities, and is in charge of
    /// the tag's memory.
    pub fn create_tag(&self) -> Result<String> {
        self.name(Request::CreateTag)
    }

    /// Makes a category that limits who may read, which this instance owns.
    pub fn create_secrecy_category(&self) -> Result<String> {
        self.name(Request::CreateCategory { secrecy: true })
    }

    /// Makes a category that limits who may write, which this instance owns.
    pub fn create_integrity_category(&self) -> Result<String> {
        self.name(Request::CreateCategory { secrecy: false })
    }

    /// This instance's label. A host's is empty.
    pub fn label(&self) -> Result<Label> {
        self.instance(self.0.regions.control.instance).label()
    }

    /// The categories that it owns and its capabilities, without the global ones.
    pub fn privileges(&self) -> Result<Vec<String>> {
        self.instance(self.0.regions.control.instance).privileges()
    }

    /// Changes its tags. To add `t` takes `t+`, and to remove it `t-`. Its level and categories
    /// never change, and may be left out.
    ///
    /// It is refused if a grant, stream, mapping, channel or file that the instance has would let
    /// data flow against the new label. Communicators are cut instead.
    pub fn set_label(&self, label: &Label) -> Result<()> {
        let label = label.clone();
        self.order(Request::SetLabel { label })
    }

    /// Adds a tag to its secrecy, as [`set_label`](Self::set_label) would.
    pub fn raise(&self, tag: &str) -> Result<()> {
        self.set_label(&self.label()?.with_secrecy(tag))
    }

    /// Removes a tag from its secrecy, as [`set_label`](Self::set_label) would.
    pub fn declassify(&self, tag: &str) -> Result<()> {
        let mut label = self.label()?;
        label.secrecy.retain(|other| other != tag);
        self.set_label(&label)
    }

    /// Gives up privileges, unless it holds something that is safe only by one of them.
    pub fn drop_privileges(&self, privileges: impl IntoIterator<Item: Into<String>>) -> Result<()> {
        let privileges = strings(privileges);
        self.order(Request::Drop { privileges })
    }

    /// Makes a zeroed region of `size` bytes under a label that this instance may write to, and
    /// gives its name. It has this instance's level unless `label` names a lower one.
    ///
    /// It is not mapped yet. It lasts until its creator and all who have mapped it have ended.
    pub fn create_region(&self, size: usize, label: &Label) -> Result<String> {
        let label = label.clone();
        self.name(Request::CreateRegion { label, size })
    }

    /// Maps a region with this right, or says why not. [`region`](crate::region) takes the best
    /// right to be had, and a writable mapping stands in the way of more labels than a readable one.
    pub fn map_region(&self, name: &str, right: Right) -> Result<Region> {
        let name = name.to_owned();
        let request = wire::Request::Run(Request::Map { name, right });
        self.0.regions.fetch(&request)?.ok_or_else(unexpected)
    }

    /// Zeroes a region that this instance made, and lets nobody open it again. Each process unmaps it with its last
    /// [`Region`] or `Buffer` of it.
    pub fn destroy_region(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.order(Request::DestroyRegion { name })?;
        self.0.regions.forget_destroyed()
    }

    /// Sets the most that others may do to the regions that carry a tag, whatever their labels.
    /// It takes the tag's creator, or the instance to which that has [lent](Instance::lend) it.
    pub fn limit_tag(&self, tag: &str, ceiling: Right) -> Result<()> {
        let tag = tag.to_owned();
        self.order(Request::Limit { tag, ceiling })
    }

    /// Destroys every region that carries a tag. It takes the same authority.
    pub fn destroy_tag(&self, tag: &str) -> Result<()> {
        let tag = tag.to_owned();
        self.order(Request::DestroyTag { tag })?;
        self.0.regions.forget_destroyed()
    }

    /// Takes back the authority over a tag that this instance has [lent](Instance::lend).
    pub fn take_back(&self, tag: &str) -> Result<()> {
        let (tag, instance) = (tag.to_owned(), None);
        self.order(Request::Lend { tag, instance })
    }

    /// Prepares to start an instance of an on-demand domain that this one lists in `spawns`.
    pub fn spawn(&self, domain: &str) -> Spawn {
        Spawn::new(self.clone(), domain)
    }

    /// A handle to the instance with this id, such as a [caller's](crate::Caller::instance).
    pub fn instance(&self, id: u64) -> Instance {
        Instance::new(self.clone(), id)
    }

    /// The running instances of a domain that this one lists in `controls` or `delegates`.
    pub fn instances(&self, domain: &str) -> Result<Vec<Instance>> {
        let domain = domain.to_owned();
        match self.ask(Request::Instances { domain })?.0 {
            Reply::Instances(ids) => Ok(ids.into_iter().map(|id| self.instance(id)).collect()),
            _ => Err(unexpected()),
        }
    }

    /// Makes a [`Communicator`] that tells its sender nothing, and gives its name.
    pub fn create_one_way(&self) -> Result<String> {
        self.name(Request::CreateCommunicator { two_way: false })
    }

    /// Makes a [`Communicator`] on which both ends send and receive, and gives its name.
    pub fn create_two_way(&self) -> Result<String> {
        self.name(Request::CreateCommunicator { two_way: true })
    }

    /// Takes one end of a communicator. Each end can be taken once.
    pub fn open_communicator(&self, name: &str, end: End) -> Result<Communicator> {
        Communicator::open(self.clone(), name, end)
    }

    /// Lets no further end of a communicator that this instance made be opened. Its messages go once no end is open.
    pub fn destroy_communicator(&self, name: &str) -> Result<()> {
        self.order(Request::DestroyCommunicator { name: name.into() })
    }

    /// The label of a file beneath one of this domain's grants that are `on_request`.
    pub fn file_label(&self, path: impl AsRef<Path>) -> Result<Label> {
        let path = absolute(path.as_ref())?;
        Ok(self.standing(Request::FileLabel { path })?.0)
    }

    /// Opens a file beneath a grant that is `on_request`, if this instance's label allows that now.
    /// The file has a say in its label from then on, even once it is closed.
    pub fn open_file(&self, path: impl AsRef<Path>, mode: FileMode) -> Result<File> {
        let path = absolute(path.as_ref())?;
        only(self.ask(Request::OpenFile { path, mode })?.1).map(File::from)
    }

    fn ask(&self, request: Request) -> Result<(Reply, Vec<OwnedFd>)> {
        self.0.regions.control.ask_run(request, &[])
    }

    fn order(&self, request: Request) -> Result<()> {
        self.ask(request).map(drop)
    }

    fn name(&self, request: Request) -> Result<String> {
        match self.ask(request)?.0 {
            Reply::Name(name) => Ok(name),
            _ => Err(unexpected()),
        }
    }

    fn standing(&self, request: Request) -> Result<(Label, Vec<String>)> {
        match self.ask(request)?.0 {
            Reply::Standing { label, privileges } => Ok((label, privileges)),
            _ => Err(unexpected()),
        }
    }
}

/// A monitor that ends rings no bell.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Repeats `attempt` until it gives something, or the time is up, and sleeps in between.
fn wait<T>(
    bell: &Epoll,
    timeout: Duration,
    attempt: impl Fn() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let give_up = now().saturating_add(timeout);
    loop {
        let (answer, left) = (attempt()?, give_up.saturating_sub(now()));
        if answer.is_some() || left.is_zero() {
            return Ok(answer);
        }
        let millis = left.min(LOOK_AGAIN).as_micros().div_ceil(1000);
        match bell.wait(
            &mut [EpollEvent::empty()],
            EpollTimeout::try_from(millis).unwrap_or(EpollTimeout::MAX),
        ) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(errno) => return Err(Error::Os(errno.into())),
        }
    }
}

/// The same as a tokio task, with no timeout.
#[cfg(feature = "tokio")]
async fn wait_async<T, F: Future<Output = Result<Option<T>>>>(
    bell: &Epoll,
    attempt: impl Fn() -> F,
) -> Result<T> {
    // A copy, since another task may be waiting for the same bell.
    let copy = bell.0.try_clone()?;
    // SAFETY: declared after the copy, it is dropped first.
    #[expect(unsafe_code, reason = "tokio cannot register a descriptor safely")]
    let registered = unsafe {
        crate::background::register(
            std::os::fd::AsFd::as_fd(&copy),
            tokio::io::Interest::READABLE,
        )
    }?;
    loop {
        if let Some(answer) = attempt().await? {
            return Ok(answer);
        }
        if let Ok(ready) = tokio::time::timeout(LOOK_AGAIN, registered.readable()).await {
            ready?.clear_ready();
        }
        let _ = bell.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO);
    }
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

fn only(fds: Vec<OwnedFd>) -> Result<OwnedFd> {
    fds.into_iter().next().ok_or_else(unexpected)
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_owned()
}

fn absolute(path: &Path) -> Result<Vec<u8>> {
    Ok(bytes(std::path::absolute(path)?))
}
