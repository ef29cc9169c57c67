//! Tests of the public API.

#![cfg(test)]

mod grants;
mod models;
mod support;
