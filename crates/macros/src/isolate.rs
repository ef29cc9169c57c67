//! A function as a service of one entry, with the keys of its domain.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Ident, ItemFn, LitInt, LitStr, Result, TraitItem, parse_quote};

use crate::generate;
use crate::parse::{self, Argument, refuse};

/// What the options say. Their values are checked when the policy is parsed.
#[derive(Default)]
struct Options {
    /// Lines of the domain's table.
    keys: String,
    runs_at: Option<LitStr>,
    pam: Option<LitStr>,
}

/// Refuses what would need escaping in the policy.
fn plain(value: &LitStr) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " ._-".contains(c);
    if !value.value().chars().all(is_plain) {
        return refuse(
            value,
            "write this as in a policy, such as \"2s\" or \"256MiB\"",
        );
    }
    Ok(value.value())
}

fn read_options(options: TokenStream, entry: &str, level: Option<&LitStr>) -> Result<Options> {
    let (mut instances, mut found) = (2_u32, Options::default());
    let parser = syn::meta::parser(|option| {
        let name = option.path.require_ident()?.to_string();
        let key = match (name.as_str(), level) {
            ("instances" | "memory" | "recycle", Some(_)) => {
                return Err(option.error("the functions of a level share a domain: set this in the base policy"));
            }
            ("pam" | "runs_at", None) => {
                return Err(option.error("this needs `#[level(\"name\")]`, after `#[isolate]`"));
            }
            ("instances", _) => {
                instances = option.value()?.parse::<LitInt>()?.base10_parse()?;
                return Ok(());
            }
            ("runs_at", _) => {
                found.runs_at = Some(option.value()?.parse()?);
                return Ok(());
            }
            ("memory", _) => "limits.memory".to_owned(),
            ("recycle", _) => "recycle".to_owned(),
            ("pam", _) => format!("entries.{entry:?}.auth.pam"),
            ("deadline" | "max_message", _) => format!("entries.{entry:?}.{name}"),
            _ => return Err(option.error(
                "the options are `deadline`, `memory`, `max_message`, `instances` and `recycle`, and with a level `pam` and `runs_at`",
            )),
        };
        let value: LitStr = option.value()?.parse()?;
        found.keys += &format!("{key} = {:?}\n", plain(&value)?);
        if name == "pam" {
            found.pam = Some(value);
        }
        Ok(())
    });
    parser.parse2(options)?;
    if let Some(level) = level {
        found.keys += &format!("entries.{entry:?}.level = {:?}\n", plain(level)?);
        return Ok(found);
    }
    if !found.keys.contains("entries.") {
        found.keys += &format!("entries.{entry:?} = {{}}\n");
    }
    found
        .keys
        .insert_str(0, &format!("instances = {instances}\n"));
    Ok(found)
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let ItemFn {
        mut attrs,
        vis,
        mut sig,
        block,
        ..
    } = syn::parse2(item)?;
    if let Some(receiver) = sig.receiver() {
        return refuse(
            receiver,
            "an isolated function takes no `self`: it runs in another process",
        );
    }
    let (is_async, name) = (sig.asyncness.take(), sig.ident.clone());
    let mut declared = sig.clone();
    declared.inputs.insert(0, parse_quote!(&self));
    let method = parse::method(&TraitItem::Fn(parse_quote!(#declared;)))?;
    let (entry, result) = (method.entry(), &method.result);
    let level = parse::level(&attrs)?;
    attrs.retain(|attribute| !parse::is_level(attribute));
    let Options { keys, runs_at, pam } = read_options(options, &entry, level.as_ref())?;
    if let (Some(pam), Some(_)) = (&pam, is_async) {
        return refuse(
            pam,
            "credentials belong to a thread, so this function cannot be `async`",
        );
    }

    let guest = quote!(::difc_monitor::__private::guest);
    let [request, reply, body] =
        ["request", "reply", "__isolated_body"].map(|name| Ident::new(name, Span::mixed_site()));
    sig.ident = body.clone();
    let names = Vec::from_iter(method.arguments.iter().map(|argument| &argument.name));
    let types = method.arguments.iter().map(|Argument { ty, .. }| ty);
    let crossings = Vec::from_iter(
        method
            .arguments
            .iter()
            .map(|argument| generate::crossing(argument, &guest)),
    );
    let (sent, received, passed) = (
        crossings.iter().map(|crossing| &crossing.sent),
        crossings.iter().map(|crossing| &crossing.received),
        crossings.iter().map(|crossing| &crossing.passed),
    );
    let call = match is_async {
        Some(_) => quote!(__ISOLATED.client_async().await?.call_async(#entry, &(#(#sent,)*)).await),
        None => quote!(__ISOLATED.client()?.call(#entry, &(#(#sent,)*))),
    };
    let parameters = quote!(#request: &[u8], #reply: &mut ::std::vec::Vec<u8>);
    let answer = quote! {
        -> ::std::result::Result<(), #guest::Rejection> {
            let (#(#names,)*): (#(#received,)*) = #guest::__private::decode_arguments(#request)?;
            #guest::__private::encode_result(&#body(#(#passed),*), #reply)
        }
    };
    let setup = match &level {
        Some(level) => {
            let (domain, has_auth) = (plain(runs_at.as_ref().unwrap_or(level))?, pam.is_some());
            quote! {
                fn __answer(#parameters) #answer

                static __ISOLATED: ::difc_monitor::__private::Levelled = ::difc_monitor::__private::Levelled {
                    entry: #entry, level: #level, domain: #domain, keys: #keys, has_auth: #has_auth, answer: __answer,
                };
                // A numbered section runs before the plain one, so every function is known when a domain serves.
                ::difc_monitor::__before_main!(".init_array.00200", || __ISOLATED.register());
                ::difc_monitor::__before_main!(|| __ISOLATED.dispatch());
                if __ISOLATED.is_here() {
                    return ::std::result::Result::Ok(#body(#(#names),*));
                }
            }
        }
        None => quote! {
            struct __Server;
            impl #guest::Service for __Server {
                fn entries(&self) -> ::std::vec::Vec<&str> {
                    ::std::vec![#entry]
                }

                fn call(&mut self, _: usize, #parameters) #answer
            }

            static __ISOLATED: ::difc_monitor::__private::Isolated = ::difc_monitor::__private::Isolated::new(#entry, ::std::any::type_name::<__Server>, #keys);
            ::difc_monitor::__before_main!(|| __ISOLATED.register(|| #guest::serve(__Server)));
        },
    };
    Ok(quote! {
        #(#attrs)*
        #vis #is_async fn #name(#(#names: #types),*) -> #guest::Result<#result> {
            #sig #block
            #setup
            #call
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_do_not_go_with_the_level_are_refused() {
        for (options, item, words) in [
            (
                quote!(pam = "a"),
                quote!(
                    fn f() {}
                ),
                "needs `#[level",
            ),
            (
                quote!(instances = 3),
                quote!(
                    #[level("a")]
                    fn f() {}
                ),
                "share a domain",
            ),
            (
                quote!(pam = "a"),
                quote!(
                    #[level("a")]
                    async fn f() {}
                ),
                "cannot be `async`",
            ),
            (
                quote!(),
                quote!(
                    #[level("a\"]")]
                    fn f() {}
                ),
                "as in a policy",
            ),
        ] {
            let error = expand(options, item).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
