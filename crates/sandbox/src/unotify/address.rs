//! Socket addresses, as guests give them and as the monitor uses them.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::socket::SockaddrStorage;

use super::caller::Caller;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Where {
    /// Without a flow label or a zone.
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    Other,
}

impl Where {
    /// A copy of the address in the second and third arguments, as `bind` and `connect` have it.
    pub(crate) fn given(caller: &Caller<'_>) -> nix::Result<Self> {
        let length = usize::try_from(caller.int(2)).ok();
        let length = length.filter(|&length| length <= size_of::<libc::sockaddr_storage>());
        let bytes = caller.bytes(caller.pointer(1), length.ok_or(Errno::EINVAL)?)?;
        Self::decode(&caller.id_valid(bytes)?).ok_or(Errno::EINVAL)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = rest.first_chunk().copied().map(u16::from_be_bytes);
        let internet = |ip: IpAddr| Some(Self::Internet(SocketAddr::new(ip, port?)));
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => internet(Ipv4Addr::from(*rest.get(2..14)?.first_chunk::<4>()?).into()),
            libc::AF_INET6 => internet(Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into()),
            libc::AF_UNIX => Some(match rest {
                [] => Self::Other,
                [0, name @ ..] => Self::Abstract(name.to_vec()),
                _ => Self::Path(OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?).into()),
            }),
            _ => Some(Self::Other),
        }
    }

    pub(super) fn of(address: &SockaddrStorage) -> Self {
        let v4 = address
            .as_sockaddr_in()
            .map(|v4| (v4.ip().into(), v4.port()));
        let v6 = address
            .as_sockaddr_in6()
            .map(|v6| (v6.ip().into(), v6.port()));
        let unix = address.as_unix_addr();
        match (v4.or(v6), unix.and_then(|unix| unix.path())) {
            (Some((ip, port)), _) => Self::Internet(SocketAddr::new(ip, port)),
            (_, Some(path)) => Self::Path(path.into()),
            _ => unix
                .and_then(|unix| unix.as_abstract())
                .map_or(Self::Other, |name| Self::Abstract(name.to_vec())),
        }
    }
}

/// `address` in the family that the guest used for `given`.
pub(super) fn in_family_of(given: SocketAddr, address: SocketAddr) -> SockaddrStorage {
    match address.ip() {
        IpAddr::V4(ip) if given.is_ipv6() => {
            SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()).into()
        }
        _ => address.into(),
    }
}
