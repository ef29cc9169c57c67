//! Notices a connection on which nothing moves.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// Long, since a model may think for minutes before its first byte.
const IDLE_MINUTES: u32 = 15;

#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<AtomicBool>);

pub(crate) struct Watched(TcpStream, Activity);

impl Activity {
    pub(crate) fn watch(&self, stream: TcpStream) -> Watched {
        Watched(stream, self.clone())
    }

    pub(crate) async fn ceased(&self) {
        let mut quiet = 0;
        while quiet < IDLE_MINUTES {
            tokio::time::sleep(Duration::from_secs(60)).await;
            quiet = if self.0.swap(false, Ordering::Relaxed) {
                0
            } else {
                quiet + 1
            };
        }
    }

    fn note<T>(&self, progress: Poll<T>) -> Poll<T> {
        if progress.is_ready() {
            self.0.store(true, Ordering::Relaxed);
        }
        progress
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(stream, activity) = self.get_mut();
        activity.note(Pin::new(stream).poll_read(context, buffer))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self(stream, activity) = self.get_mut();
        activity.note(Pin::new(stream).poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_quarter_of_an_hour_of_silence_ends_a_connection() {
        let (activity, minutes) = (Activity::default(), |count: u64| {
            Duration::from_secs(60 * count + 1)
        });
        let mut ceased = std::pin::pin!(activity.ceased());
        for _ in 0..3 {
            assert!(
                tokio::time::timeout(minutes(14), &mut ceased)
                    .await
                    .is_err()
            );
            let _ = activity.note(Poll::Ready(()));
        }
        assert!(tokio::time::timeout(minutes(16), ceased).await.is_ok());
    }
}
