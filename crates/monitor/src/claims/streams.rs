//! The launcher's own descriptors, which a policy knows only as `terminal`.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use difc_policy::{Alias, Analysis, Claim, DescriptorKind, Node};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{AddressFamily, SockaddrLike, SockaddrStorage, getsockname};

use super::OtherNames;
use difc_sandbox::files::{PathFd, own_link};
use difc_sandbox::sys::process;

/// Adds to each claim the assumptions that it makes of this process's streams.
pub(crate) fn add_streams(claims: &mut [Claim], analysis: &Analysis, names: &OtherNames) {
    if claims.is_empty() {
        return;
    }
    let fds = analysis
        .policy()
        .domains
        .iter()
        .flat_map(|domain| &domain.fds);
    let inherited = fds.filter(|fd| *fd.kind == DescriptorKind::Inherit);
    let numbers = (0..=2).chain(inherited.map(|fd| RawFd::from(*fd.number)));
    let aliases = Vec::from_iter(
        numbers
            .filter_map(|number| aliases(number, names))
            .flatten(),
    );
    for claim in claims.iter_mut().filter(|_| !aliases.is_empty()) {
        if let Ok(proof) = analysis.proof(&claim.never) {
            super::add_aliases(claim, &aliases, analysis, &proof);
        }
    }
}

fn aliases(number: RawFd, names: &OtherNames) -> Option<Vec<Alias>> {
    let fd = process::inherited_descriptor(number).ok()?;
    let family = getsockname::<SockaddrStorage>(fd.as_raw_fd())
        .ok()
        .and_then(|address| address.family());
    let nodes = if matches!(family, Some(AddressFamily::Inet | AddressFamily::Inet6)) {
        vec![Node::Net]
    } else {
        let place = PathFd::open(&own_link(fd.as_fd())).ok()?;
        let is_named = !place.real.starts_with("/proc")
            && (place.is_file() || !place.real.starts_with("/dev"));
        is_named
            .then(|| names.of(&place.real, place.identity()))?
            .into_iter()
            .map(Node::File)
            .collect()
    };
    let mode = OFlag::from_bits_retain(fcntl(&fd, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE;
    let input = nodes
        .iter()
        .cloned()
        .map(Alias::Input)
        .filter(|_| mode != OFlag::O_WRONLY);
    let output = nodes
        .iter()
        .cloned()
        .map(Alias::Output)
        .filter(|_| mode != OFlag::O_RDONLY);
    Some(input.chain(output).collect())
}
