//! What is refused, and with which words. tevring's `macros` suite runs what is accepted.

use crate::expand::{Attribute, expand};

const PLAIN: &str = "async fn main() {}";
const WITH_CORE: &str = "async fn main(core: Core) {}";

fn expansion(attribute: Attribute, options: &str, function: &str, has_tokio: bool) -> String {
    expand(attribute, options.parse().unwrap(), function.parse().unwrap(), has_tokio).to_string()
}

#[track_caller]
fn assert_refused(expansion: &str, words: &str) {
    assert!(expansion.contains("compile_error") && expansion.contains(words), "{expansion}");
}

#[test]
fn a_bad_option_is_refused_with_what_to_write() {
    for (options, function, words) in [
        ("colour", PLAIN, "unknown option `colour`; the options are"),
        ("unhandled_panic = \"ignore\"", PLAIN, "unknown option"),
        ("tokio, tokio", PLAIN, "`tokio` is given twice"),
        ("tokio = 1", PLAIN, "write `tokio`, or `tokio = false`"),
        ("tokio = true pin", PLAIN, "expected `,`"),
        ("threads", WITH_CORE, "from 1 to 1024"),
        ("threads = 0", WITH_CORE, "from 1 to 1024"),
        ("threads = 1025", WITH_CORE, "from 1 to 1024"),
        ("threads = -1", WITH_CORE, "from 1 to 1024"),
        ("threads = \"many\"", WITH_CORE, "from 1 to 1024"),
        ("pin", PLAIN, "`pin` needs `threads"),
        ("worker_threads = 4", PLAIN, "write `threads = N`"),
        ("flavor = \"multi_thread\"", PLAIN, "write `threads = N`"),
        ("flavor = \"mint\"", PLAIN, "current_thread"),
        ("flavor = \"current_thread\", threads = 2", WITH_CORE, "this means one thread"),
        ("threads = 2, virtual_clock", WITH_CORE, "would jump"),
        ("virtual_clock, start_paused = false", PLAIN, "keep one"),
        ("start_paused = true, tokio", PLAIN, "write `virtual_clock`"),
        ("crate = 7", PLAIN, "write `crate = "),
        ("crate = \"not a path\"", PLAIN, "write `crate = "),
    ] {
        for attribute in [Attribute::Main, Attribute::Test] {
            assert_refused(&expansion(attribute, options, function, true), words);
        }
    }
}

#[test]
fn a_bad_function_is_refused_with_what_to_write() {
    for (attribute, options, function, words) in [
        (Attribute::Main, "", "fn main() {}", "write `async fn`"),
        (Attribute::Main, "", "struct Main;", "is for an `async fn`"),
        (Attribute::Main, "", WITH_CORE, "add the option `threads`"),
        (Attribute::Test, "", "async fn check(n: u8) {}", "takes no arguments"),
        (Attribute::Test, "", "#[test] async fn check() {}", "remove this"),
        (Attribute::Main, "threads = 2", PLAIN, "write `core: tevring::cores::Core`"),
        (Attribute::Main, "threads = 2", "async fn run(self) {}", "takes one argument"),
    ] {
        assert_refused(&expansion(attribute, options, function, true), words);
    }
}

#[test]
fn tokio_needs_its_feature() {
    assert_refused(&expansion(Attribute::Main, "tokio", PLAIN, false), "`tokio` feature");
    assert!(!expansion(Attribute::Main, "tokio = false", PLAIN, false).contains("compile_error"));
}

#[test]
fn a_refusal_leaves_a_main_that_compiles() {
    let expansion = expansion(Attribute::Main, "colour", WITH_CORE, true);
    assert!(expansion.contains("] fn main ()"), "{expansion}");
}
