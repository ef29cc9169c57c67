//! Tests of the public API.

#![cfg(test)]

mod calls;
mod channels;
mod diff;
mod explain;
mod format;
mod grants;
mod http;
mod mistakes;
mod models;
mod network;
mod never;
mod on_request;
mod oracle;
mod picture;
mod privileges;
mod properties;
mod restore;
mod run;
mod services;
mod support;
mod tenants;
mod tenants_at_run_time;
mod three_tenants;
