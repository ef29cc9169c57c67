//! The `#[service]` attribute. Use it through `difc-guest`.

mod generate;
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
