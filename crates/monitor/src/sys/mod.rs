//! Every `unsafe` line of this crate.

#![expect(unsafe_code, reason = "this module is the boundary with PAM")]

pub(crate) mod pam;
