//! What the monitor reads from a guest's socket calls: addresses, and questions to a name server.

#![no_main]

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

/// It is private to the monitor, so it is compiled here too.
#[path = "../../crates/sandbox/src/unotify/address.rs"]
#[expect(dead_code, reason = "only decoding is fuzzed")]
mod address;

mod caller {
    /// A guest that has called `connect` with this address.
    pub struct Caller<'a>(pub &'a [u8]);

    impl Caller<'_> {
        pub fn int(&self, _: usize) -> i32 {
            self.0.len() as i32
        }

        pub fn pointer(&self, _: usize) -> u64 {
            0
        }

        pub fn bytes(&self, _: u64, _: usize) -> nix::Result<Vec<u8>> {
            Ok(self.0.into())
        }

        pub fn id_valid<T>(&self, value: T) -> nix::Result<T> {
            Ok(value)
        }
    }
}

use address::Where;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(given @ Where::Internet(_)) = Where::given(&caller::Caller(bytes)) {
        // As the kernel's structures have it.
        let mut room = [0_u8; size_of::<libc::sockaddr_storage>()];
        room[..bytes.len()].copy_from_slice(bytes);
        #[repr(align(8))]
        struct Aligned<T>(T);
        let room = Aligned(room);
        // SAFETY: the pointer is to a whole, aligned `sockaddr_storage`.
        let stored = unsafe { SockaddrStorage::from_raw(room.0.as_ptr().cast(), None) };
        assert_eq!(given, Where::of(&stored.unwrap()));
    }

    for question in simple_dns::Packet::parse(bytes)
        .iter()
        .flat_map(|it| &it.questions)
    {
        let _ = format!("{}:1", question.qname).parse::<difc_policy::Endpoint>();
    }
});
