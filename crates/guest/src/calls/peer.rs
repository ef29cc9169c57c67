//! Who is at the other end of a channel, as the monitor told us.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use difc_guest_sys::sys::forks::PerProcess;
use difc_guest_sys::wire::{Reply, Request, Right};
use scoped_tls::scoped_thread_local;

use crate::control::unexpected;
use crate::memory::Regions;
use crate::{Error, Identity, Region, Result, lock};

const REMEMBERED_RIGHTS: usize = 256;

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) regions: Arc<Regions>,
    pub(super) instance: u64,
    /// Which of a caller's processes it is.
    pub(super) channel: u16,
    /// `None` for the host.
    domain: Option<String>,
    rights: PerProcess<Mutex<BTreeMap<usize, Right>>>,
    /// Whom `auth` let into the call that is being answered.
    user: Mutex<Option<String>>,
    /// Each open stream that it has sent holds a clone.
    pub(crate) streams: Arc<()>,
}

scoped_thread_local! {
    /// The sender of the message that this thread is decoding or answering.
    static CURRENT: Arc<Peer>
}

impl Peer {
    pub(super) fn new(
        regions: Arc<Regions>,
        (instance, channel): (u64, u16),
        domain: Option<String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            regions,
            instance,
            channel,
            domain,
            rights: PerProcess::default(),
            user: Mutex::default(),
            streams: Arc::default(),
        })
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.is_set().then(|| CURRENT.with(Arc::clone))
    }

    /// Runs `act` with this peer as the current one.
    #[inline]
    pub(super) fn enter<T>(self: &Arc<Self>, act: impl FnOnce() -> T) -> T {
        CURRENT.set(self, act)
    }

    pub(super) fn report_overdue(&self) -> Result<()> {
        self.regions
            .control
            .ask(&Request::Overdue {
                instance: self.instance,
            })
            .map(drop)
    }

    /// Uses up the peer's permit for `entry`. False if it has none.
    #[cold]
    pub(super) fn redeem(&self, entry: &str) -> bool {
        let (caller, entry) = (self.instance, entry.to_owned());
        let request = match self.channel {
            0 => Request::Redeem { caller, entry },
            channel => Request::RedeemFurther {
                caller,
                channel,
                entry,
            },
        };
        let Ok((Reply::Permit(user @ Some(_)), _)) = self.regions.control.ask(&request) else {
            return false;
        };
        *lock(&self.user) = user;
        true
    }

    #[cold]
    pub(super) fn forget_user(&self) {
        *lock(&self.user) = None;
    }

    /// How the peer has mapped `region`. That can only grow, so the monitor is asked again only if
    /// its last answer was less than what is `hoped` for.
    pub(crate) fn right(&self, region: &Region, hoped: Right) -> Result<Right> {
        let (peer, region) = (self.instance, region.info().index);
        if let Some(right) = lock(self.rights.get())
            .get(&region)
            .filter(|right| **right >= hoped)
        {
            return Ok(*right);
        }
        match self
            .regions
            .control
            .ask(&Request::PeerRight { peer, region })?
            .0
        {
            Reply::Right(right) => {
                let mut rights = lock(self.rights.get());
                // Regions come and go, and the oldest has the lowest index.
                if rights.len() >= REMEMBERED_RIGHTS {
                    rights.pop_first();
                }
                rights.insert(region, right);
                Ok(right)
            }
            _ => Err(unexpected()),
        }
    }
}

/// Who made a call. It comes from the monitor, so a caller cannot forge it.
#[derive(Clone, Debug)]
pub struct Caller(Arc<Peer>);

/// Who made the call that this thread is answering, if it is answering one.
pub fn caller() -> Option<Caller> {
    Peer::current().map(Caller)
}

impl Caller {
    /// The caller's domain, or `None` for the host.
    pub fn domain(&self) -> Option<&str> {
        self.0.domain.as_deref()
    }

    /// The id of the caller's instance, which no other instance in the run ever has.
    pub fn instance(&self) -> u64 {
        self.0.instance
    }

    /// The user whom the entry's `auth` let in, while that call is being answered. `None` if the
    /// caller's own level was enough.
    pub fn user(&self) -> Option<String> {
        lock(&self.0.user).clone()
    }

    /// The caller's report and public section.
    pub fn identity(&self) -> Result<Identity> {
        Identity::of(&self.0.regions.control, self.0.instance)
    }

    /// Takes the connection that the caller has [passed](crate::Client::pass) to this instance.
    ///
    /// # Errors
    /// [`Error::Denied`] if none is waiting.
    pub fn take_connection(&self) -> Result<TcpStream> {
        let request = match (self.0.instance, self.0.channel) {
            (caller, 0) => Request::Take { caller },
            (caller, channel) => Request::TakeFurther { caller, channel },
        };
        let (_, mut fds) = self.0.regions.control.ask(&request)?;
        fds.pop().map(TcpStream::from).ok_or_else(unexpected)
    }

    /// What the caller itself may do to all of the `len` bytes at `address`. Ask before you act on
    /// a raw pointer from it; a [`Buffer`](crate::Buffer) has been checked already.
    ///
    /// The answer is [`Right::None`] outside the regions that this domain may read. The region then stays mapped
    /// even if it is destroyed, since nothing tells when the pointer is no longer used.
    pub fn right_to<T>(&self, address: *const T, len: usize) -> Result<Right> {
        let region = match self.0.regions.at(address.addr()) {
            Err(Error::BadAddress) => return Ok(Right::None),
            region => region?,
        };
        region.set_kept(true);
        let room = region.size() - (address.addr() - region.info().address);
        if len <= room {
            self.0.right(&region, Right::Read)
        } else {
            Ok(Right::None)
        }
    }
}
