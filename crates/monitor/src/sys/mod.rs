//! Every `unsafe` line of this crate.

#![expect(unsafe_code, reason = "this module is the boundary with PAM")]

pub(crate) mod pam;

/// Whether this program is linked statically, and so cannot load a library.
pub(crate) const IS_STATIC: bool = cfg!(target_feature = "crt-static");
pub(crate) const USE_A_DYNAMIC_BUILD: &str = "install difc from its Debian package or with cargo";
