//! The attributes `#[service]` and `#[isolate]`. Use them through `difc-guest` and `difc-monitor`.

mod generate;
mod isolate;
mod parse;

use proc_macro::TokenStream;

/// Turns a trait into the two sides of a call between domains.
///
/// For `trait Decoder` it adds, with the trait's visibility:
///
/// | Type | Use |
/// |---|---|
/// | `DecoderServer<T>` | Wraps a `T: Decoder`, for `difc_guest::serve`. |
/// | `DecoderClient` | Has the trait's methods, on `&self`, each returning `difc_guest::Result` of the trait's result. |
/// | `DecoderAsyncClient` | The same as `async fn`s, with the `tokio` feature of `difc-guest`. |
///
/// Each method is the entry of the same name in the policy. It takes `&self` or `&mut self`, and
/// arguments that serde can encode, by value or by shared reference. A method that returns a
/// `Result` gives its caller two, so that a domain's answer is never mistaken for its failure.
///
/// `#[level("admin")]` on a method states the level of its entry. The service then refuses to start
/// under a policy that gives the entry any other.
///
/// Messages are in the [postcard] format, which does not describe itself: `#[serde(flatten)]`,
/// untagged enums and `serde_json::Value` do not decode. Do not use sequences of zero-sized values,
/// whose length a hostile peer can inflate at no cost. An argument of type `&[u8]` or `Vec<u8>` is
/// copied whole; elsewhere `serde_bytes` does that, and a `difc_guest::Buffer` avoids the copy.
///
/// [postcard]: https://postcard.jamesmunns.com/wire-format
#[proc_macro_attribute]
pub fn service(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut output = parse::stripped(item.clone().into());
    output.extend(match parse::service(options.into(), item.into()) {
        Ok(service) => generate::all(&service),
        Err(error) => error.into_compile_error(),
    });
    output.into()
}

/// Runs a function in a pool of `compute` domains of the same binary, with no trait and no policy file.
///
/// The function then returns a `difc_guest::Result` of what it is declared to return. Its arguments and its result cross
/// as those of a `#[service]` method do. Written as an `async fn` it is called from tokio, with the `tokio` feature of
/// `difc-monitor`; its body still runs as a plain function, and cannot await.
///
/// | Option | Policy key | Default |
/// |---|---|---|
/// | `deadline = "2s"` | The entry's `deadline` | 60 s |
/// | `memory = "256MiB"` | `limits.memory` | none |
/// | `max_message = "64MiB"` | The entry's `max_message` | 16 MiB |
/// | `instances = 4` | `instances` | 2 |
/// | `recycle = "call"` | `recycle`, for a clean process in each call | none |
///
/// The pool starts with the first call, and an instance that fails is replaced. What the function prints goes to
/// `tracing`. `difc_monitor::isolated_policy()` gives the policy.
///
/// `#[level("manager")]`, after this attribute, makes the function an entry of that level in the domain `manager`, which all
/// functions of the level share. `difc_monitor::partitioned_policy` adds those domains to a policy for `difc run`. In place of
/// `memory`, `instances` and `recycle`, such a function has these options:
///
/// | Option | Meaning |
/// |---|---|
/// | `pam = "SERVICE"` | The entry's `auth`, for callers below its level. They use `difc_monitor::with_credentials`. |
/// | `runs_at = "admin"` | It runs in that level's domain, though callers need only its own. |
#[proc_macro_attribute]
pub fn isolate(options: TokenStream, item: TokenStream) -> TokenStream {
    isolate::expand(options.into(), item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
