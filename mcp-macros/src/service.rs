//! `#[service]`: the marked methods of an `impl` block.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Ident, ImplItem, ImplItemFn, ItemImpl, Meta};

use crate::definition::{Definition, Kind};

pub(crate) fn expand(mut block: ItemImpl) -> TokenStream {
    let this = Ident::new("this", Span::mixed_site());
    let handlers = Ident::new("handlers", Span::mixed_site());
    let mut additions = TokenStream::new();
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item
            && let Some(builder) = take_builder(method, &this)
        {
            let conditions = method.attrs.iter().filter(|it| it.path().is_ident("cfg"));
            additions.extend(quote!(#(#conditions)* let #handlers = #handlers.with({ #builder });));
        }
    }
    if additions.is_empty() {
        let advice = "mark a method with `#[tool]`, `#[resource]`, `#[prompt]` or `#[complete]`";
        let error = Error::new_spanned(&block.self_ty, advice).into_compile_error();
        additions = quote!({ #error });
    }

    let (generics, _, bounds) = block.generics.split_for_impl();
    let ty = &block.self_ty;
    quote! {
        #block

        impl #generics ::tandem_mcp::Service for #ty #bounds {
            fn into_handlers(self: ::std::sync::Arc<Self>) -> ::tandem_mcp::Handlers {
                let #this = self;
                let #handlers = ::tandem_mcp::Handlers::new();
                #additions
                #handlers
            }
        }
    }
}

/// Removes a method's marker, and gives its builder or the error in its place.
fn take_builder(method: &mut ImplItemFn, this: &Ident) -> Option<TokenStream> {
    let (at, kind) =
        method.attrs.iter().enumerate().find_map(|(at, it)| Some((at, Kind::of(it)?)))?;
    let options = match method.attrs.remove(at).meta {
        Meta::Path(_) => Ok(TokenStream::new()),
        other => other.require_list().map(|list| list.tokens.clone()),
    };
    let definition =
        options.and_then(|options| Definition::take(kind, options, &method.attrs, &mut method.sig));
    Some(definition.and_then(|it| it.of_method(this)).unwrap_or_else(Error::into_compile_error))
}
