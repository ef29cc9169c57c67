//! Files that are held open from the check to the launch, so that both see the same ones.

mod open;
mod path_fd;
mod tree;

mod closed;

pub(crate) use closed::ClosedTree;
pub use open::open_without_links;
pub(crate) use open::{has_openat2, open_without_magic_links};
pub(crate) use path_fd::current_path;
pub use path_fd::{PathFd, own_link, walk};
pub use tree::{FileTree, Piece, matches};

/// The most that one extended attribute, or the list of them, can hold.
pub const XATTR_BYTES: usize = 64 << 10;
