//! Names the shared library by the version of its ABI.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdifc.so.0");
    println!("cargo::rerun-if-changed=build.rs");
}
