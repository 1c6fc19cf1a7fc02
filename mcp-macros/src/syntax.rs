//! Reading the user's code, where `syn` alone does not do.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Lit, Meta, Result, Signature, Token, Type, Visibility, token};

/// A function whose body is passed on unread.
///
/// A body that is parsed and printed again loses the invisible brackets around what a
/// `macro_rules!` has put in, so that `$sum * 2` would compute something else.
pub(crate) struct Function {
    pub(crate) attributes: Vec<Attribute>,
    pub(crate) visibility: Visibility,
    pub(crate) signature: Signature,
    body: TokenTree,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let (visibility, signature) = (input.parse()?, input.parse()?);
        if !input.peek(token::Brace) {
            return Err(input.error("expected a body"));
        }
        Ok(Self { attributes, visibility, signature, body: input.parse()? })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attributes, visibility, signature, body } = self;
        tokens.extend(quote!(#(#attributes)* #visibility #signature #body));
    }
}

/// The value of a string literal, also of one that a `macro_rules!` has passed on.
pub(crate) fn text_of(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        Expr::Group(group) => text_of(&group.expr),
        _ => None,
    }
}

/// The `#[cfg]` attributes, which the compiler has not applied yet inside an item.
pub(crate) fn conditions(attributes: &[Attribute]) -> TokenStream {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.map(ToTokens::to_token_stream).collect()
}

/// The condition and the attributes of a `#[cfg_attr]`.
pub(crate) fn split_cfg_attr(attribute: &Attribute) -> Option<(TokenStream, Vec<Meta>)> {
    let split = |input: ParseStream| {
        let mut condition = TokenStream::new();
        while input.parse::<Option<Token![,]>>()?.is_none() {
            condition.extend([input.parse::<TokenTree>()?]);
        }
        Ok((condition, Vec::from_iter(Punctuated::<Meta, Token![,]>::parse_terminated(input)?)))
    };
    attribute.path().is_ident("cfg_attr").then(|| attribute.parse_args_with(split).ok())?
}

/// A type's names and signs, at any depth. The parameters of a function type are no part of it.
pub(crate) struct Spelling(Vec<String>);

impl Spelling {
    pub(crate) fn of(ty: &Type) -> Self {
        fn flatten(tokens: TokenStream) -> Vec<String> {
            let mut words = Vec::<String>::new();
            for token in tokens {
                let last = words.last().map(String::as_str);
                match token {
                    TokenTree::Group(_)
                        if matches!(last, Some("fn" | "Fn" | "FnMut" | "FnOnce")) => {}
                    TokenTree::Group(group) => words.extend(flatten(group.stream())),
                    other => words.push(other.to_string()),
                }
            }
            words
        }
        Self(flatten(ty.to_token_stream()))
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }

    pub(crate) fn is_reference(&self) -> bool {
        self.0.first().is_some_and(|first| first == "&")
    }

    /// Whether it has a reference without a lifetime, or `'_`.
    pub(crate) fn borrows(&self) -> bool {
        self.0.windows(2).any(|it| it[0] == "&" && it[1] != "'" || it[0] == "'" && it[1] == "_")
    }
}

/// For generated code that errors should show at `place`, and that lints should leave alone.
pub(crate) fn generated_at(place: Span) -> Span {
    Span::call_site().located_at(place)
}
