//! Turning an async function into one that runs it.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, FnArg, ItemFn, Result, ReturnType, parse_quote};

use crate::options::{Options, Threads};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Attribute {
    Main,
    Test,
}

pub fn expand(
    attribute: Attribute,
    options: TokenStream,
    function: TokenStream,
    has_tokio: bool,
) -> TokenStream {
    let Ok(mut function) = syn::parse2::<ItemFn>(function.clone()) else {
        return Error::new_spanned(function, "this attribute is for an `async fn`")
            .into_compile_error();
    };
    let expanded = Options::parse(options, has_tokio).and_then(|options| {
        check(attribute, &options, &function)?;
        Ok(rewrite(attribute, &options, function.clone()))
    });
    expanded.unwrap_or_else(|error| {
        // Without a function of this name, further errors would bury ours.
        function.sig.asyncness = None;
        function.sig.inputs.clear();
        function.block = parse_quote!({ ::core::unreachable!() });
        let error = error.into_compile_error();
        quote!(#error #[allow(dead_code)] #function)
    })
}

fn check(attribute: Attribute, options: &Options, function: &ItemFn) -> Result<()> {
    let signature = &function.sig;
    if signature.asyncness.is_none() {
        return Err(Error::new_spanned(signature.fn_token, "write `async fn`"));
    }
    let is_test =
        |it: &&syn::Attribute| it.path().segments.last().is_some_and(|it| it.ident == "test");
    if let Some(second) =
        function.attrs.iter().find(is_test).filter(|_| attribute == Attribute::Test)
    {
        return Err(Error::new_spanned(second, "`#[tevring::test]` makes it a test; remove this"));
    }
    let inputs = &signature.inputs;
    let why = match options.threads {
        Some(_) if inputs.len() != 1 || matches!(inputs[0], FnArg::Receiver(_)) => {
            "with `threads` the function runs once on each, and takes one argument: \
             write `core: tevring::cores::Core`"
        }
        None if !inputs.is_empty()
            && (attribute == Attribute::Test || signature.ident == "main") =>
        {
            "this function takes no arguments; to be given a `Core`, add the option `threads`"
        }
        _ => return Ok(()),
    };
    Err(Error::new(signature.ident.span(), why))
}

fn rewrite(attribute: Attribute, options: &Options, mut function: ItemFn) -> TokenStream {
    let Options { pin, tokio, virtual_clock, .. } = options;
    let tevring = options.crate_path.as_ref().map_or(quote!(::tevring), ToTokens::to_token_stream);
    let (signature, statements) = (&mut function.sig, &function.block.stmts);
    signature.asyncness = None;
    let output = match &signature.output {
        ReturnType::Default => Some(quote!(())),
        ReturnType::Type(_, output) => Some(output.to_token_stream()).filter(can_be_named),
    };
    // The first `return` sets the block's type, so that later ones coerce as the function's would.
    let typed = output.map(|it| quote!(if false { return #tevring::__macros::absent::<#it>(); }));
    let body = quote_spanned!(function.block.span()=> async move { #typed #(#statements)* });
    let (name, span) = (signature.ident.to_string(), signature.output.span());
    let call = match options.threads {
        None => quote_spanned! {signature.ident.span()=>
            #tevring::__macros::block_on(#name, #tokio, #virtual_clock, #body)
        },
        Some(threads) => {
            let core = std::mem::take(&mut signature.inputs);
            let count = match threads {
                Threads::All => quote!(::core::option::Option::None),
                Threads::Exactly(count) => quote!(::core::option::Option::Some(#count)),
            };
            quote_spanned! {span=>
                #tevring::__macros::on_cores(#name, #tokio, #count, #pin, |#core| #body)
            }
        }
    };
    function.block = parse_quote!({ #call });
    let test = (attribute == Attribute::Test).then(|| quote!(#[::core::prelude::v1::test]));
    quote!(#test #function)
}

/// Whether it is allowed as a type's argument, which `!` and `impl Trait` are not.
fn can_be_named(output: &TokenStream) -> bool {
    output.to_string() != "!"
        && output.clone().into_iter().all(|token| match token {
            TokenTree::Ident(word) => word != "impl",
            TokenTree::Group(group) => can_be_named(&group.stream()),
            _ => true,
        })
}
