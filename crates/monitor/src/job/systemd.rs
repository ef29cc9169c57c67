//! Tells systemd, if it started difc with `Type=notify`, how the run as a whole is doing.
//!
//! Nothing that a domain wrote is passed on: that would be a way out that the graph does not show.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use difc_policy::Diagnostic;

use crate::error::reason;

/// How long a full socket may hold up the run.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where a run stands. It only ever moves on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Starting,
    Ready,
    Stopping,
}

impl Phase {
    /// Moves on, unless the run is there already. A warning says that systemd could not be told.
    pub(super) fn reach(&mut self, phase: Self) -> Option<Diagnostic> {
        if phase <= *self {
            return None;
        }
        *self = phase;
        let notice = if phase == Self::Ready {
            "READY=1"
        } else {
            "STOPPING=1"
        };
        let why = reason(notify(notice).err()?);
        Some(Diagnostic::warning(format!(
            "cannot send `{notice}` to NOTIFY_SOCKET: {why}"
        )))
    }
}

fn notify(notice: &str) -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    let address = match name.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.send_to_addr(notice.as_bytes(), &address).map(drop)
}
