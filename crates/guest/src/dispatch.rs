//! One binary as the host and as its domains.

use std::env;
use std::process::{self, ExitCode, Termination};
use std::sync::Mutex;

use difc_guest_sys::wire::DOMAIN_VAR;

use crate::lock;

static DISPATCHED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// If this process was started as one of `domains`, runs that function as its `main` and exits.
/// Otherwise returns.
///
/// A program whose policy has `exec = "self"` calls this first in `main`, because whatever comes
/// before it also runs, confined, in every such domain. Where `main` is not yours, as in a test,
/// use [`dispatch!`](crate::dispatch!).
///
/// ```
/// fn greeter() {
///     println!("hello from a domain");
/// }
///
/// difc_guest::dispatch([("greeter", greeter)]);
/// println!("hello from the host");
/// ```
#[expect(clippy::type_complexity, reason = "an alias would hide what to pass")]
pub fn dispatch<T: Termination, const N: usize>(domains: [(&str, fn() -> T); N]) {
    let ours = env::var_os(DOMAIN_VAR);
    if let Some((_, main)) = domains
        .iter()
        .find(|(name, _)| ours.as_deref() == Some(name.as_ref()))
    {
        crate::panics::report_panics();
        let code = main().report();
        // An `ExitCode` does not show its number.
        process::exit(
            (0..=u8::MAX)
                .find(|n| ExitCode::from(*n) == code)
                .map_or(1, i32::from),
        );
    }
    lock(&DISPATCHED).extend(domains.map(|(name, _)| name.to_owned()));
}

/// Whether this program, started as `domain`, would run something other than its own `main`.
pub fn was_dispatched(domain: &str) -> bool {
    lock(&DISPATCHED).iter().any(|name| name == domain)
}

/// [`dispatch()`] before `main`, for a binary whose `main` is not yours, such as a test.
///
/// It stands wherever an item can, any number of times.
///
/// ```
/// fn greeter() {
///     println!("hello from a domain");
/// }
///
/// difc_guest::dispatch![("greeter", greeter)];
/// # fn main() { assert!(difc_guest::__private::was_dispatched("greeter")); }
/// ```
#[macro_export]
macro_rules! dispatch {
    ($(($name:expr, $main:expr)),+ $(,)?) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static DISPATCH: extern "C" fn() = {
                extern "C" fn before_main() {
                    // A panic cannot leave this function, so it ends as it would in `main`.
                    let dispatch = || { $($crate::dispatch([($name, $main)]);)+ };
                    if ::std::panic::catch_unwind(dispatch).is_err() {
                        ::std::process::exit(101);
                    }
                }
                before_main
            };
        };
    };
}
