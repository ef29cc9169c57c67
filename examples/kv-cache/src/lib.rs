//! A memcached whose tenants each have a confined worker and a labelled heap.

mod cache;
pub mod dispatcher;
mod heap;
pub mod policy;
mod protocol;
mod store;
pub mod worker;
