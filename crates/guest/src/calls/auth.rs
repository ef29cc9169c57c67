//! The caller's side of a call above its level.

use std::fmt;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use difc_guest_sys::wire::{MAX_SECRET, MAX_USER, Reply, Request};

use crate::control::unexpected;
use crate::{Client, Error, Result};

#[derive(Default)]
pub(super) struct Credentials {
    user: String,
    secret: Vec<u8>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Credentials");
        shown.field("user", &self.user).finish_non_exhaustive()
    }
}

impl Client {
    /// Sets what is shown to an entry's `auth` on each call above this domain's level. The callee
    /// learns the [user](crate::Caller::user), and never the secret.
    ///
    /// A call fails with [`Error::Refused`] if `auth` says no, if the name has over 256 bytes or a
    /// control character, or if the secret has over 4,096 bytes.
    #[must_use]
    pub fn with_credentials(mut self, user: &str, secret: impl Into<Vec<u8>>) -> Self {
        let (user, secret) = (user.to_owned(), secret.into());
        self.credentials = Some(Arc::new(Credentials { user, secret }));
        self
    }

    /// Gets a permit for one call.
    #[cold]
    pub(super) fn authenticate(&self, entry: &str) -> Result<()> {
        let admitted = self.ask_permit(entry)?.read_exact(&mut [0]);
        admitted.map_err(|_| self.refused(entry))
    }

    /// Gives a socket that gets one byte if the call is permitted, and is closed either way.
    pub(super) fn ask_permit(&self, entry: &str) -> Result<UnixStream> {
        let Credentials { user, secret } = &*self.credentials.clone().unwrap_or_default();
        if user.len() > MAX_USER || user.contains(char::is_control) || secret.len() > MAX_SECRET {
            return Err(self.refused(entry));
        }
        let domain = self.pool()?.domain.clone();
        let request = Request::Authenticate {
            domain: domain.clone(),
            entry: entry.to_owned(),
            user: user.clone(),
            secret: secret.clone(),
        };
        match self.pool()?.regions.control.ask(&request)? {
            (Reply::NotYet, _) => Err(Error::Busy { domain }),
            (_, mut fds) => fds.pop().map(Into::into).ok_or_else(unexpected),
        }
    }

    pub(super) fn refused(&self, entry: &str) -> Error {
        self.pool()
            .map_or_else(|error| error, |pool| Error::refused(&pool.domain, entry))
    }
}
