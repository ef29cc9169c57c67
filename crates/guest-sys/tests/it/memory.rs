use std::os::unix::fs::MetadataExt;

use difc_guest_sys::sys::memory::{self, Mapping, Window};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

#[test]
fn memory_cannot_be_resized_or_sealed_further() {
    let file = memory::create("test", 8192).unwrap();
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o400);
    for len in [0, 16384] {
        assert_eq!(
            file.set_len(len).unwrap_err().raw_os_error(),
            Some(libc::EPERM)
        );
    }
    let seal = FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_FUTURE_WRITE);
    assert_eq!(fcntl(&file, seal), Err(Errno::EPERM));
}

#[test]
fn memory_that_could_raise_sigbus_is_not_mapped() {
    let unsealed = std::fs::File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
    unsealed.set_len(4096).unwrap();
    assert!(Mapping::new(&unsealed, 4096, true).is_err());
    let sealed = memory::create("test", 4096).unwrap();
    assert!(Mapping::new(&sealed, 4097, true).is_err());
    assert!(Mapping::new(&sealed, 4096, true).is_ok());
}

#[test]
fn accesses_are_checked() {
    let file = memory::create("test", 100).unwrap();
    let writer = Mapping::new(&file, 100, true).unwrap();
    let reader = Mapping::new(&file, 100, false).unwrap();
    writer.write(88, &7_u64.to_le_bytes()).unwrap();
    assert_eq!(reader.load(88), Some(7));
    assert_eq!([reader.load(84), reader.load(96)], [None; 2]);
    assert_eq!(reader.write(0, b"x"), None);
    assert_eq!(reader.copy_within(0, 8, 8), None);
    assert!(reader.words::<1>(0).is_none());
    assert_eq!(writer.write(100, b""), Some(()));
    assert_eq!(writer.write(100, b"x"), None);
    assert_eq!(writer.read(usize::MAX, &mut [0; 2]), None);
}

#[test]
fn a_window_never_replaces_a_mapping() {
    const STEP: usize = 1 << 16;
    let start = 0x41_0000_0000;
    let file = memory::create("test", STEP).unwrap();
    let mut window = Window::reserve(start..start + 2 * STEP).unwrap();
    assert!(Window::reserve(start..start + STEP).is_err());
    let first = window.map(start, &file, STEP, true).unwrap();
    assert_eq!(first.as_ptr().addr(), start);
    assert!(window.map(start, &file, STEP, false).is_err());
    assert!(window.map(start + 2 * STEP, &file, STEP, false).is_err());
}
