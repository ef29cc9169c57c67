//! Waiting for a call as a tokio task.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd};
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use difc_guest_sys::wait::Waiter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::time::{sleep, timeout};

use super::client::Call;
use super::lane::Lane;
use super::pool::Lease;
use crate::{Client, Result};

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
        let mut call = Call::encode(&self.pool, entry, arguments)?;
        // Calls that are answered at once would otherwise never let another task run.
        tokio::task::coop::consume_budget().await;
        if call.entry.needs_auth {
            self.authenticate_async(entry).await?;
        }
        loop {
            let mut lane = match self.pool.try_lease() {
                Some(lane) => lane,
                None => self.queue_async().await?,
            };
            call.send(&mut lane, Waiter::SHARED)?;
            if lane.remaining().is_some() {
                await_answer(&mut lane).await?;
            }
            if call.conclude(&mut lane)?.is_break() {
                return call.decode(&lane);
            }
        }
    }

    async fn authenticate_async(&self, entry: &str) -> Result<()> {
        let socket = self.ask_permit(entry)?;
        socket.set_nonblocking(true)?;
        let mut socket = tokio::net::UnixStream::from_std(socket)?;
        match socket.read(&mut [0]).await? {
            0 => Err(self.pool.refused(entry)),
            _ => Ok(()),
        }
    }

    /// [`session`](Self::session) for a tokio runtime.
    pub async fn session_async(&self) -> Result<Self> {
        loop {
            let lane = match self.pool.try_lease() {
                Some(lane) => lane,
                None => self.queue_async().await?,
            };
            if let Some(session) = self.hold(lane)? {
                return Ok(session);
            }
        }
    }

    async fn queue_async(&self) -> Result<Lease<'_>> {
        let place = self.pool.enqueue(self.patience, Waker::noop().clone());
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|context| {
            place.set_waker(context.waker());
            loop {
                match place.advance()? {
                    ControlFlow::Break(lease) => return Poll::Ready(Ok(lease)),
                    ControlFlow::Continue(pause) => timer.set(sleep(pause)),
                }
                std::task::ready!(timer.as_mut().poll(context));
            }
        })
        .await
    }
}

async fn await_answer(lane: &mut Lane) -> Result<()> {
    // Registered for this call alone, because the lane's next user may be on another runtime.
    let bell = lane.end.as_fd().as_raw_fd();
    // SAFETY: the descriptor is the lane's for life, and the lane is borrowed for all of this
    // future. If the future is forgotten, so is the lease that owns the lane.
    #[expect(unsafe_code, reason = "tokio cannot register a descriptor safely")]
    let bell = unsafe { AsyncFd::register_with_interest(bell, Interest::READABLE) }
        .map_err(std::io::Error::from)?;
    while let Some(remaining) = lane.remaining() {
        if !lane.end.answered()
            && let Ok(ready) = timeout(remaining, bell.readable()).await
        {
            ready?.clear_ready();
        }
        lane.update(Duration::ZERO)?;
    }
    Ok(())
}
