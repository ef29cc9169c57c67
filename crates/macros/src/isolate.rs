//! A function as a service of one entry, with the keys of its domain.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Ident, ItemFn, LitInt, LitStr, Result, TraitItem, parse_quote};

use crate::generate;
use crate::parse::{self, Argument, refuse};

/// The options as lines of the policy. Their values are checked when that is parsed.
fn keys(options: TokenStream, entry: &str) -> Result<String> {
    let (mut instances, mut keys) = (2_u32, String::new());
    let parser = syn::meta::parser(|option| {
        let key = match option.path.require_ident()?.to_string().as_str() {
            "instances" => {
                return option
                    .value()?
                    .parse::<LitInt>()?
                    .base10_parse()
                    .map(|count| instances = count);
            }
            "memory" => "limits.memory".to_owned(),
            "recycle" => "recycle".to_owned(),
            name @ ("deadline" | "max_message") => format!("entries.{entry:?}.{name}"),
            _ => return Err(option.error(
                "the options are `deadline`, `memory`, `max_message`, `instances` and `recycle`",
            )),
        };
        let value: LitStr = option.value()?.parse()?;
        if !value
            .value()
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || " .".contains(c))
        {
            return refuse(
                value,
                "write this as in a policy, such as \"2s\" or \"256MiB\"",
            );
        }
        keys += &format!("{key} = {:?}\n", value.value());
        Ok(())
    });
    parser.parse2(options)?;
    if !keys.contains("entries.") {
        keys += &format!("entries.{entry:?} = {{}}\n");
    }
    Ok(format!("instances = {instances}\n{keys}"))
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let ItemFn {
        attrs,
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
    let keys = keys(options, &entry)?;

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
    Ok(quote! {
        #(#attrs)*
        #vis #is_async fn #name(#(#names: #types),*) -> #guest::Result<#result> {
            #sig #block

            struct __Server;
            impl #guest::Service for __Server {
                fn entries(&self) -> ::std::vec::Vec<&str> {
                    ::std::vec![#entry]
                }

                fn call(&mut self, _: usize, #request: &[u8], #reply: &mut ::std::vec::Vec<u8>) -> ::std::result::Result<(), #guest::Rejection> {
                    let (#(#names,)*): (#(#received,)*) = #guest::__private::decode_arguments(#request)?;
                    #guest::__private::encode_result(&#body(#(#passed),*), #reply)
                }
            }

            static __ISOLATED: ::difc_monitor::__private::Isolated = ::difc_monitor::__private::Isolated::new(#entry, ::std::any::type_name::<__Server>, #keys);
            ::difc_monitor::__before_main!(|| __ISOLATED.register(|| #guest::serve(__Server)));
            #call
        }
    })
}
