//! The server and the clients of a service.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Ident, Type, parse_quote};

use crate::parse::{Argument, Method, Service};

pub(crate) fn all(service: &Service) -> TokenStream {
    let (server, blocking, asynchronous) = (
        server(service),
        client(service, false),
        client(service, true),
    );
    quote!(#server #blocking ::difc_guest::__if_async! { #asynchronous })
}

/// How one argument crosses.
pub(crate) struct Crossing {
    /// What the client encodes.
    pub sent: TokenStream,
    /// The type that the server decodes.
    pub received: TokenStream,
    /// What the server passes to the method.
    pub passed: TokenStream,
}

/// `guest` is the path of the guest library.
pub(crate) fn crossing(Argument { name, ty }: &Argument, guest: &TokenStream) -> Crossing {
    let is = |other: Type| quote!(#ty).to_string() == quote!(#other).to_string();
    let bytes = quote!(#guest::__private::Bytes(&#name[..]));
    let (sent, received, passed) = match ty {
        _ if is(parse_quote!(Vec<u8>)) => (bytes, quote!(&[u8]), quote!(#name.to_vec())),
        _ if is(parse_quote!(&[u8])) => (bytes, quote!(#ty), quote!(#name)),
        Type::Reference(reference) if !is(parse_quote!(&str)) => {
            let referent = &reference.elem;
            let owned = match &**referent {
                Type::Slice(_) => quote!(::std::boxed::Box<#referent>),
                _ => quote!(#referent),
            };
            (quote!(#name), owned, quote!(&#name))
        }
        _ => (quote!(&#name), quote!(#ty), quote!(#name)),
    };
    Crossing {
        sent,
        received,
        passed,
    }
}

fn server(
    Service {
        visibility,
        name: service,
        methods,
    }: &Service,
) -> TokenStream {
    let server = format_ident!("{service}Server");
    let doc = format!("Answers calls with an implementation of [`{service}`].");
    // Out of reach of the names of the user's arguments.
    let [entry, request, reply] =
        ["entry", "request", "reply"].map(|name| Ident::new(name, Span::mixed_site()));
    let entries = methods.iter().map(Method::entry);
    let levels = methods.iter().filter_map(|method| {
        let (entry, level) = (method.entry(), method.level.as_ref()?);
        Some(quote!((#entry, #level)))
    });
    let arms = methods.iter().enumerate().map(|(index, Method { name, arguments, .. })| {
        let names = arguments.iter().map(|argument| &argument.name);
        let received = arguments.iter().map(|argument| crossing(argument, &quote!(::difc_guest)).received);
        let passed = arguments.iter().map(|argument| crossing(argument, &quote!(::difc_guest)).passed);
        quote!(#index => {
            let (#(#names,)*): (#(#received,)*) =
                ::difc_guest::__private::decode_arguments(#request)?;
            ::difc_guest::__private::encode_result(&#service::#name(&mut self.0, #(#passed),*), #reply)
        })
    });
    quote! {
        #[doc = #doc]
        #[derive(Debug)]
        #[allow(dead_code)]
        #visibility struct #server<T>(pub T);

        impl<__T: #service> ::difc_guest::Service for #server<__T> {
            fn entries(&self) -> ::std::vec::Vec<&str> {
                ::std::vec![#(#entries),*]
            }

            fn levels(&self) -> ::std::vec::Vec<(&str, &str)> {
                ::std::vec![#(#levels),*]
            }

            fn call(
                &mut self,
                #entry: usize,
                #request: &[u8],
                #reply: &mut ::std::vec::Vec<u8>,
            ) -> ::std::result::Result<(), ::difc_guest::Rejection> {
                match #entry {
                    #(#arms)*
                    _ => ::std::result::Result::Err(::difc_guest::Rejection::BadRequest),
                }
            }
        }
    }
}

fn client(
    Service {
        visibility,
        name: service,
        methods,
    }: &Service,
    is_async: bool,
) -> TokenStream {
    let (client, manner, keyword, call, finish) = if is_async {
        let client = format_ident!("{service}AsyncClient");
        (
            client,
            "from tokio",
            quote!(async),
            quote!(call_async),
            quote!(.await),
        )
    } else {
        (
            format_ident!("{service}Client"),
            "waiting for each answer",
            quote!(),
            quote!(call),
            quote!(),
        )
    };
    let doc = format!("Calls a [`{service}`] in another domain, {manner}.");
    let methods = methods.iter().map(
        |method @ Method {
             docs,
             name,
             arguments,
             result,
             ..
         }| {
            let entry = method.entry();
            let parameters = arguments
                .iter()
                .map(|Argument { name, ty }| quote!(#name: #ty));
            let sent = arguments
                .iter()
                .map(|argument| crossing(argument, &quote!(::difc_guest)).sent);
            quote! {
                #(#docs)*
                pub #keyword fn #name(&self, #(#parameters),*) -> ::difc_guest::Result<#result> {
                    self.0.#call(#entry, &(#(#sent,)*)) #finish
                }
            }
        },
    );
    quote! {
        #[doc = #doc]
        #[derive(Clone, Debug)]
        #[allow(dead_code)]
        #visibility struct #client(::difc_guest::Client);

        impl ::std::convert::From<::difc_guest::Client> for #client {
            fn from(client: ::difc_guest::Client) -> Self {
                Self(client)
            }
        }

        impl ::std::convert::AsRef<::difc_guest::Client> for #client {
            fn as_ref(&self) -> &::difc_guest::Client {
                &self.0
            }
        }

        #[allow(dead_code)]
        impl #client {
            #(#methods)*
        }
    }
}
