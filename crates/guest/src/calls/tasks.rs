//! Waiting for a call as a tokio task. Whatever has to be asked of the monitor is asked on a blocking thread.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use difc_guest_sys::wait::Waiter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, Interest};
use tokio::time::{sleep, timeout};

use super::attachments::{self, Fetched};
use super::call::Call;
use super::client::Callee;
use super::lane::{Lane, State};
use super::local::Local;
use super::pool::{Lease, Pool, Step};
use crate::background::{self, unblock};
use crate::{Client, Error, Result};

impl Client {
    /// [`call`](Self::call) for a tokio runtime with I/O and time enabled.
    ///
    /// The future may be dropped at any point. A call that has been sent then runs on under its
    /// deadline, and its result is discarded; but a recycled instance is ended at once.
    pub async fn call_async<R: DeserializeOwned>(
        &self,
        entry: &str,
        arguments: &(impl Serialize + Sync),
    ) -> Result<R> {
        let pool = match &self.callee {
            Callee::Remote(pool) => pool,
            Callee::Local(local) => {
                let (local, name, request) = (
                    Arc::clone(local),
                    entry.to_owned(),
                    Local::encode(entry, arguments)?,
                );
                return Local::decode(entry, unblock(move || local.call(&name, request)).await?);
            }
        };
        let mut call = Call::new(pool, pool.entry(entry)?);
        call.encode(arguments)?;
        // Calls that are answered at once would otherwise never let another task run.
        tokio::task::coop::consume_budget().await;
        if call.entry.needs_auth {
            self.authenticate_async(entry).await?;
        }
        loop {
            let mut lane = match pool.try_lease() {
                Some(lane) => lane,
                None => self.queue_async(pool).await?,
            };
            if let Some(attach) = call.attach(&lane)
                && !unblock(attach).await?
            {
                lane.state = State::Cut;
                continue;
            }
            call.send(&mut lane, Waiter::SHARED)?;
            if lane.remaining().is_some() {
                await_answer(&mut lane).await?;
            }
            match call.conclude(&mut lane) {
                Ok(flow) if flow.is_continue() => {}
                Ok(_) => return decode(&call, &lane).await,
                Err(error @ Error::Crashed { .. }) => {
                    let pool = Arc::clone(pool);
                    drop(lane);
                    return Err(unblock(move || Ok(pool.explain(error))).await?);
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn authenticate_async(&self, entry: &str) -> Result<()> {
        let (this, name) = (self.clone(), entry.to_owned());
        let socket = unblock(move || this.ask_permit(&name)).await?;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        match socket.read(&mut [0]).await? {
            0 => Err(self.refused(entry)),
            _ => Ok(()),
        }
    }

    /// [`session`](Self::session) for a tokio runtime.
    pub async fn session_async(&self) -> Result<Self> {
        let Ok(pool) = self.pool() else {
            return Ok(self.clone());
        };
        loop {
            let lane = match pool.try_lease() {
                Some(lane) => lane,
                None => self.queue_async(pool).await?,
            };
            if let Some(session) = self.hold(lane)? {
                return Ok(session);
            }
        }
    }

    async fn queue_async<'a>(&self, pool: &'a Arc<Pool>) -> Result<Lease<'a>> {
        let mut place = pool.enqueue(self.patience, Waker::noop().clone());
        let mut timer = pin!(sleep(Duration::ZERO));
        loop {
            let next = poll_fn(|context| {
                place.set_waker(context.waker());
                loop {
                    match place.advance() {
                        Ok(Step::Wait(pause)) => timer.set(sleep(pause)),
                        step => return Poll::Ready(step),
                    }
                    std::task::ready!(timer.as_mut().poll(context));
                }
            });
            let lease = match next.await? {
                Step::Lease(lease) => Some(lease),
                Step::Look(look) => unblock(|| look.run()).await?.lease(pool),
                Step::Wait(_) => None,
            };
            if let Some(lease) = lease {
                return Ok(lease);
            }
        }
    }
}

/// A reply may refer to a stream, or to a region that is not mapped yet. Then that is fetched, and the reply decoded anew.
async fn decode<R: DeserializeOwned>(call: &Call<'_>, lane: &Lane) -> Result<R> {
    let mut fetched = None::<Fetched>;
    loop {
        let (want, mut kept) =
            match attachments::with_fetched(fetched.take().unwrap_or_default(), || {
                background::without_waiting(|| call.decode(lane))
            }) {
                (
                    Err(_),
                    Fetched {
                        got,
                        missing: Some(want),
                    },
                ) => (want, Fetched { got, missing: None }),
                (result, _) => return result,
            };
        let peer = Arc::clone(&lane.peer);
        let got = unblock(move || want.fetch(&peer))
            .await
            .map_err(|_| call.undecodable())?;
        kept.got.insert(want, got);
        fetched = Some(kept);
    }
}

async fn await_answer(lane: &mut Lane) -> Result<()> {
    // Registered for this call alone, because the lane's next user may be on another runtime.
    // SAFETY: the descriptor is the lane's for life, and the lane is borrowed for all of this
    // future. If the future is forgotten, so is the lease that owns the lane.
    #[expect(unsafe_code, reason = "tokio cannot register a descriptor safely")]
    let bell = unsafe { background::register(lane.end.as_fd(), Interest::READABLE) }?;
    while let Some(remaining) = lane.remaining() {
        if !lane.end.answered()
            && let Ok(ready) = timeout(remaining, bell.readable()).await
        {
            ready?.clear_ready();
        }
        lane.look(Duration::ZERO)?;
    }
    if lane.is_unreported {
        let peer = Arc::clone(&lane.peer);
        unblock(move || peer.report_overdue()).await?;
        lane.is_unreported = false;
    }
    Ok(())
}
