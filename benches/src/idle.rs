//! The domain of `scale`. A process has its own copy of its program's relocated data, and the main
//! binary has that of every peer.

fn main() -> difc_guest::Result<()> {
    difc_benches::serve()
}
