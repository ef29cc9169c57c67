//! A trait, checked for what can cross between processes.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, FnArg, Ident, ItemTrait, LitStr, Pat, PatType, Receiver, ReceiverKind,
    Result, ReturnType, Safety, TraitItem, Type, Visibility, parse_quote,
};

pub(crate) struct Service {
    pub(crate) visibility: Visibility,
    pub(crate) name: Ident,
    pub(crate) methods: Vec<Method>,
}

pub(crate) struct Method {
    pub(crate) docs: Vec<Attribute>,
    pub(crate) name: Ident,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) result: Type,
    pub(crate) level: Option<LitStr>,
}

pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) ty: Type,
}

impl Method {
    /// Its name in the policy.
    pub(crate) fn entry(&self) -> String {
        self.name.unraw().to_string()
    }
}

pub(crate) fn refuse<T>(what: impl ToTokens, why: &str) -> Result<T> {
    Err(Error::new_spanned(what, why))
}

pub(crate) fn service(options: TokenStream, item: TokenStream) -> Result<Service> {
    if !options.is_empty() {
        return refuse(
            options,
            "`service` takes no options: limits belong in the policy",
        );
    }
    let item: ItemTrait = syn::parse2(item)?;
    if !item.generics.params.is_empty() {
        return refuse(item.generics, "a service cannot be generic");
    }
    let methods = item.items.iter().map(method).collect::<Result<_>>()?;
    Ok(Service {
        visibility: item.vis,
        name: item.ident,
        methods,
    })
}

pub(crate) fn method(item: &TraitItem) -> Result<Method> {
    let TraitItem::Fn(item) = item else {
        return refuse(item, "a service holds only methods");
    };
    let signature = &item.sig;
    if let Some(keyword) = signature.asyncness {
        return refuse(
            keyword,
            "an entry is a plain `fn`: the async client is made from that",
        );
    }
    if let Safety::Unsafe(keyword) = signature.safety {
        return refuse(
            keyword,
            "an entry cannot be `unsafe`: its caller may be hostile",
        );
    }
    if !signature.generics.params.is_empty() {
        return refuse(&signature.generics, "an entry cannot be generic");
    }
    if let Some(condition) = item
        .attrs
        .iter()
        .find(|attribute| attribute.path().is_ident("cfg"))
    {
        return refuse(
            condition,
            "an entry cannot be conditional: the policy turns entries off",
        );
    }
    if !matches!(
        signature.receiver(),
        Some(Receiver {
            kind: ReceiverKind::Reference(..),
            ..
        })
    ) {
        return refuse(&signature.ident, "an entry takes `&self` or `&mut self`");
    }
    let result = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) if matches!(**ty, Type::Reference(_)) => {
            return refuse(
                ty,
                "an entry cannot return a reference: return the value, or a `Buffer`",
            );
        }
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    let typed = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(typed),
        FnArg::Receiver(_) => None,
    });
    Ok(Method {
        docs: item
            .attrs
            .iter()
            .filter(|attribute| attribute.path().is_ident("doc"))
            .cloned()
            .collect(),
        name: signature.ident.clone(),
        arguments: typed.enumerate().map(argument).collect::<Result<_>>()?,
        result,
        level: level(&item.attrs)?,
    })
}

pub(crate) fn is_level(attribute: &Attribute) -> bool {
    attribute.path().is_ident("level")
}

pub(crate) fn level(attributes: &[Attribute]) -> Result<Option<LitStr>> {
    let mut stated = attributes.iter().filter(|attribute| is_level(attribute));
    match (stated.next(), stated.next()) {
        (_, Some(second)) => refuse(second, "an entry has one level"),
        (first, None) => first
            .map(|it| {
                it.parse_args()
                    .or_else(|_| refuse(it, "write `#[level(\"name\")]`"))
            })
            .transpose(),
    }
}

/// The trait as the compiler is to see it: without our attributes.
pub(crate) fn stripped(item: TokenStream) -> TokenStream {
    let Ok(mut parsed) = syn::parse2::<ItemTrait>(item.clone()) else {
        return item;
    };
    for item in &mut parsed.items {
        if let TraitItem::Fn(method) = item {
            method.attrs.retain(|attribute| !is_level(attribute));
        }
    }
    parsed.into_token_stream()
}

fn argument((index, typed): (usize, &PatType)) -> Result<Argument> {
    if matches!(&*typed.ty, Type::Reference(reference) if reference.mutability.is_some()) {
        return refuse(
            &typed.ty,
            "the callee gets a copy: return the new value, or pass a `Buffer`",
        );
    }
    let name = match &*typed.pat {
        Pat::Ident(pattern) => pattern.ident.clone(),
        _ => format_ident!("argument_{index}"),
    };
    Ok(Argument {
        name,
        ty: (*typed.ty).clone(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_cannot_cross_is_refused_with_a_reason() {
        for (options, item, reason) in [
            ("deadline = 1", "trait T {}", "takes no options"),
            ("", "trait T<X> {}", "a service cannot be generic"),
            (
                "",
                "trait T { #[level = 1] fn f(&self); }",
                "write `#[level(",
            ),
            (
                "",
                "trait T { #[level(\"a\")] #[level(\"b\")] fn f(&self); }",
                "one level",
            ),
            ("", "trait T { type X; }", "only methods"),
            ("", "trait T { async fn f(&self); }", "a plain `fn`"),
            ("", "trait T { unsafe fn f(&self); }", "cannot be `unsafe`"),
            (
                "",
                "trait T { fn f<X>(&self, x: X); }",
                "an entry cannot be generic",
            ),
            (
                "",
                "trait T { #[cfg(test)] fn f(&self); }",
                "cannot be conditional",
            ),
            (
                "",
                "trait T { fn f(self); }",
                "takes `&self` or `&mut self`",
            ),
            ("", "trait T { fn f(); }", "takes `&self` or `&mut self`"),
            (
                "",
                "trait T { fn f(&self) -> &str; }",
                "cannot return a reference",
            ),
            (
                "",
                "trait T { fn f(&self, out: &mut [u8]); }",
                "the callee gets a copy",
            ),
        ] {
            let error = super::service(options.parse().unwrap(), item.parse().unwrap()).err();
            assert!(
                error.is_some_and(|error| error.to_string().contains(reason)),
                "{item}"
            );
        }
    }
}
