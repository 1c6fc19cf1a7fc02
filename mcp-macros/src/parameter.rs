//! One parameter of a handler, with its `#[arg]`, `#[header]` and doc comments.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, Ident, Pat, PatType, Result, Type, parse_quote_spanned};

use crate::options::{Options, description, text_of};

const OPTIONS: &[&str] = &[
    "name",
    "title",
    "description",
    "default",
    "default_with",
    "values",
    "range",
    "length",
    "pattern",
    "mcp_header",
];

pub(crate) struct Parameter {
    name: Expr,
    ty: Type,
    header: Option<Expr>,
    description: Option<TokenStream>,
    options: Options,
    /// What the generated closure calls it.
    pub(crate) binding: Ident,
}

/// Removes the attributes that only these macros understand.
pub(crate) fn take_attributes(input: &mut PatType) -> Vec<Attribute> {
    let is_ours =
        |it: &mut Attribute| ["doc", "arg", "header"].iter().any(|n| it.path().is_ident(n));
    input.attrs.extract_if(.., is_ours).collect()
}

impl Parameter {
    pub(crate) fn new(position: usize, input: &PatType, attributes: &[Attribute]) -> Result<Self> {
        let ty = (*input.ty).clone();
        if matches!(ty, Type::Reference(_) | Type::ImplTrait(_)) {
            let advice = "a handler owns its parameters; use a type such as `String` or `Vec<T>`";
            return Err(Error::new_spanned(ty, advice));
        }
        let (mut options, mut header) = (Options::default(), None);
        for attribute in attributes {
            if attribute.path().is_ident("arg") {
                options.0.extend(attribute.parse_args::<Options>()?.0);
            } else if attribute.path().is_ident("header") {
                header = Some(attribute.parse_args()?);
            }
        }
        options.check(OPTIONS)?;
        for bare in options.0.iter_mut().filter(|it| it.name == "default" && it.values.is_empty()) {
            let span = bare.name.span();
            bare.values
                .push(parse_quote_spanned!(span=> <#ty as ::core::default::Default>::default()));
        }

        let name = match (options.take("name")?, ident_of(&input.pat)) {
            (Some(name), _) => name,
            // A leading underscore only says that the body does not use the parameter.
            (None, Some(ident)) => {
                let name = ident.unraw().to_string();
                let name = name.strip_prefix('_').unwrap_or(&name);
                parse_quote_spanned!(ident.span()=> #name)
            }
            (None, None) => {
                let name = format!("arg{position}");
                parse_quote_spanned!(input.pat.span()=> #name)
            }
        };
        let binding = format_ident!("parameter{position}", span = Span::mixed_site());
        Ok(Self { name, ty, header, description: description(attributes), options, binding })
    }

    /// Whether it may receive the URI variable `name`, as far as its spelling tells.
    pub(crate) fn may_take(&self, name: &str) -> bool {
        let takes_all = matches!(&self.ty, Type::Path(ty) if ty.path.segments.last()
            .is_some_and(|last| last.ident == "Args" || last.ident == "ReadResourceRequest"));
        takes_all || text_of(&self.name).is_none_or(|own| own == name)
    }

    /// Its `Arg`.
    pub(crate) fn declaration(&self) -> TokenStream {
        let Self { name, description, options, .. } = self;
        quote!(::tandem_mcp::Arg::new(#name) #description #options)
    }

    /// A statement that defines the function from the closure's parameter to the handler's. It is
    /// where the compiler reports an unfit type.
    pub(crate) fn conversion(&self, mode: &TokenStream) -> TokenStream {
        let (ty, convert) = (&self.ty, self.converter());
        match &self.header {
            Some(name) => quote_spanned! {ty.span()=>
                let #convert = |transport: ::tandem_mcp::TransportContext| -> #ty {
                    transport.header(#name).map(::std::string::String::from)
                };
            },
            None => quote_spanned! {ty.span()=>
                let #convert = ::tandem_mcp::macro_support::parameter::<#mode, #ty, _>();
            },
        }
    }

    /// What the closure passes to the handler.
    pub(crate) fn value(&self) -> TokenStream {
        let (convert, binding) = (self.converter(), &self.binding);
        quote!(#convert(#binding))
    }

    fn converter(&self) -> Ident {
        format_ident!("convert_{}", self.binding, span = Span::mixed_site())
    }
}

/// The name that a pattern binds: `city` in `city`, `mut city` and `City(city)`.
fn ident_of(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(pattern) => Some(&pattern.ident),
        Pat::TupleStruct(pattern) if pattern.elems.len() == 1 => ident_of(&pattern.elems[0]),
        _ => None,
    }
}
