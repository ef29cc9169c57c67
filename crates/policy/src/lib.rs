//! Information-flow labels, policies and flow analysis. Pure: no I/O.

#![forbid(unsafe_code)]
