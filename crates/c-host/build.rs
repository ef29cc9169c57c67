//! Names the shared library by the version of its ABI.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,-soname,libdifc-host.so.0");
    // The monitor's threads can outlast a `dlclose`.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
