//! Choices made by the builder and the `TEVRING_*` variables.

use std::env;
use std::process::{self, Command};

use tevring::{Backend, Context, ErrorKind, Feature, Readiness};
use tevring_testkit::skip;

use crate::support::sys::{self, set_env};

tests! {
    once: [
        the_default_is_auto_and_fresh,
        variables_choose_in_any_letter_case,
        the_builder_wins_over_the_variables,
        an_unknown_backend_is_an_error_that_lists_the_choices,
        an_unknown_readiness_is_an_error_that_lists_the_choices,
        an_unknown_feature_is_an_error_that_lists_the_choices,
        the_disable_variable_adds_to_the_builder,
        a_set_uid_program_ignores_the_variables,
        names_parse_back_to_their_values,
        ring_sizes_out_of_range_are_refused,
    ],
}

const PRINT_CHOICES: &str = "--print-choices";

/// Turns this binary into the program that [`a_set_uid_program_ignores_the_variables`] starts.
pub fn print_choices_if_asked() {
    if env::args().nth(1).as_deref() == Some(PRINT_CHOICES) {
        println!("{:?}", choices(&Context::new().unwrap()));
        process::exit(0);
    }
}

fn choices(ctx: &Context) -> (Backend, Readiness) {
    (ctx.backend(), ctx.readiness())
}

#[track_caller]
fn assert_refused(variable: &str, value: &str, choices: impl Iterator<Item = &'static str>) {
    set_env(variable, value);
    let error = Context::new().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let text = format!("{error} {}", error.advice().unwrap_or_default());
    for word in choices.chain(["nonsense"]) {
        assert!(text.contains(word), "{word:?} is missing from {text:?}");
    }
    assert!(text.contains(variable), "{text:?} does not name {variable}");
}

fn the_default_is_auto_and_fresh() {
    assert_eq!(choices(&Context::new().unwrap()), (Backend::Epoll, Readiness::Fresh));
}

fn variables_choose_in_any_letter_case() {
    set_env("TEVRING_BACKEND", "PoLL");
    set_env("TEVRING_READINESS", "BATCHED");
    assert_eq!(choices(&Context::new().unwrap()), (Backend::Poll, Readiness::Batched));
}

fn the_builder_wins_over_the_variables() {
    set_env("TEVRING_BACKEND", "poll");
    set_env("TEVRING_READINESS", "batched");
    let ctx = Context::builder().backend(Backend::Epoll).build().unwrap();
    assert_eq!(choices(&ctx), (Backend::Epoll, Readiness::Batched));
    let ctx = Context::builder().readiness(Readiness::Fresh).build().unwrap();
    assert_eq!(choices(&ctx), (Backend::Poll, Readiness::Fresh));
}

fn an_unknown_backend_is_an_error_that_lists_the_choices() {
    assert_refused("TEVRING_BACKEND", "nonsense", Backend::ALL.iter().map(|value| value.name()));
}

fn an_unknown_readiness_is_an_error_that_lists_the_choices() {
    assert_refused(
        "TEVRING_READINESS",
        "nonsense",
        Readiness::ALL.iter().map(|value| value.name()),
    );
}

fn an_unknown_feature_is_an_error_that_lists_the_choices() {
    let list = format!("{},nonsense", Feature::SubmitAll);
    assert_refused("TEVRING_DISABLE", &list, Feature::ALL.iter().map(|value| value.name()));
    assert_eq!(tevring::probe().unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn the_disable_variable_adds_to_the_builder() {
    let list = format!("{},{}", Feature::SubmitAll, Feature::IoUring).to_uppercase();
    set_env("TEVRING_DISABLE", &list);
    let ctx = Context::builder().disable(Feature::EpollPwait2).build().unwrap();
    assert!(!ctx.uses(Feature::IoUring) && !ctx.uses(Feature::EpollPwait2));
    assert_eq!(ctx.fallback_reason().unwrap().kind(), ErrorKind::Unavailable);
}

fn a_set_uid_program_ignores_the_variables() {
    let start = || {
        let mut command = Command::new(env::current_exe().unwrap());
        command.envs([("TEVRING_BACKEND", "poll"), ("TEVRING_READINESS", "batched")]);
        String::from_utf8(command.arg(PRINT_CHOICES).output().unwrap().stdout).unwrap()
    };
    assert_eq!(start().trim(), "(Poll, Batched)");
    // A program that starts with unequal real and effective users is set-uid to the kernel.
    if !sys::set_users(sys::NOBODY, 0) {
        skip("needs root to start a set-uid program");
    }
    assert_eq!(start().trim(), "(Epoll, Fresh)");
}

fn names_parse_back_to_their_values() {
    for &backend in Backend::ALL {
        assert_eq!(backend.to_string().parse::<Backend>().unwrap(), backend);
    }
    for &readiness in Readiness::ALL {
        assert_eq!(readiness.to_string().parse::<Readiness>().unwrap(), readiness);
    }
    for &feature in Feature::ALL {
        assert_eq!(feature.to_string().parse::<Feature>().unwrap(), feature);
    }
    assert_eq!("IO-uring".parse::<Backend>().unwrap(), Backend::IoUring);
}

fn ring_sizes_out_of_range_are_refused() {
    for entries in [0, 32769, u32::MAX] {
        let error = Context::builder().ring_entries(entries).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("32768"), "{error}");
    }
}
