//! Names the shared library by the version of its ABI.

fn main() {
    // Cargo would pass a `rustc-cdylib-link-arg` on to libdifc-host.
    println!("cargo::rustc-link-arg=-Wl,-soname,libdifc.so.0");
    // A plug-in that links it may be unloaded, but its socket, mappings and signal handler are made once.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
