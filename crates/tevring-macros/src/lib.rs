//! The attributes that tevring exports under its `macros` feature, where they are documented.

mod expand;
mod options;
#[cfg(test)]
mod tests;

use proc_macro::TokenStream;

use expand::{Attribute, expand};

/// The `macros` feature provides this.
#[proc_macro_attribute]
pub fn main(options: TokenStream, function: TokenStream) -> TokenStream {
    expand(Attribute::Main, options.into(), function.into(), cfg!(feature = "tokio")).into()
}

/// The `macros` feature provides this.
#[proc_macro_attribute]
pub fn test(options: TokenStream, function: TokenStream) -> TokenStream {
    expand(Attribute::Test, options.into(), function.into(), cfg!(feature = "tokio")).into()
}
