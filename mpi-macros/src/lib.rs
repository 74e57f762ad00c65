//! The `#[main]` and `#[test]` attributes of `async-mpi`. They only call functions of that crate.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::quote;
use syn::parse::Parser;
use syn::{Expr, ItemFn};

/// Makes `async fn main(world: Comm)` the program of every rank.
///
/// Run without a launcher, the program launches itself with `ranks = N` processes, or one per core.
/// Under a launcher, the launcher's count wins. The function runs on a multi-threaded tokio runtime,
/// and may return `()` or any `Result<(), E>`. An error or a panic ends the whole job, unless
/// `survive_failures = true` lets the other ranks, and those of spawned jobs, go on after a death.
#[proc_macro_attribute]
pub fn main(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(
        settings,
        function,
        &["ranks", "survive_failures"],
        |settings, ItemFn { attrs, vis, sig, block, .. }| {
            let name = &sig.ident;
            quote! {
                #(#attrs)*
                #vis fn #name() -> ::std::process::ExitCode {
                    #sig #block
                    ::async_mpi::entry::main(#settings, #name)
                }
            }
        },
    )
}

/// Makes `async fn name(world: Comm)` a test that runs in real processes.
///
/// It takes `ranks = N` (default 2), `timeout = SECONDS` (default 60), and
/// `transport = "auto"`, `"shm"` or `"tcp"`. The test passes if every rank does. With
/// `survive_failures = true` ranks may die, but a panic or an error in the test's own world still fails it.
#[proc_macro_attribute]
pub fn test(settings: TokenStream, function: TokenStream) -> TokenStream {
    expand(
        settings,
        function,
        &["ranks", "timeout", "transport", "survive_failures"],
        |settings, ItemFn { attrs, vis, sig, block, .. }| {
            let name = &sig.ident;
            quote! {
                #[::core::prelude::v1::test]
                #(#attrs)*
                #vis fn #name() {
                    #sig #block
                    let path = ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name));
                    ::async_mpi::entry::test(#settings, path, #name)
                }
            }
        },
    )
}

fn expand(
    settings: TokenStream,
    function: TokenStream,
    known: &[&str],
    wrap: impl Fn(Tokens, ItemFn) -> Tokens,
) -> TokenStream {
    let expanded = parse_settings(settings, known).and_then(|settings| {
        let function: ItemFn = syn::parse(function)?;
        if function.sig.asyncness.is_none() || function.sig.inputs.len() != 1 {
            return Err(syn::Error::new_spanned(&function.sig, "expected `async fn name(world: Comm)`"));
        }
        Ok(wrap(settings, function))
    });
    expanded.unwrap_or_else(syn::Error::into_compile_error).into()
}

fn parse_settings(settings: TokenStream, known: &[&str]) -> syn::Result<Tokens> {
    let mut fields = Vec::new();
    let parser = syn::meta::parser(|setting| {
        if !known.iter().any(|name| setting.path.is_ident(name)) {
            return Err(setting.error(format!("expected one of: {}", known.join(", "))));
        }
        let (name, value): (_, Expr) = (&setting.path, setting.value()?.parse()?);
        fields.push(quote!(.#name(#value)));
        Ok(())
    });
    parser.parse(settings)?;
    Ok(quote!(::async_mpi::entry::Settings::default() #(#fields)*))
}
