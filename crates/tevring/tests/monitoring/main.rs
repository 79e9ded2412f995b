//! The stall log and the published figures, on every back end.

#[macro_use]
mod support;

mod figures;
mod files;
mod stall_log;

fn main() {
    let (on_every_setup, once): (Vec<_>, Vec<_>) =
        [figures::tests(), files::tests(), stall_log::tests()].into_iter().unzip();
    let on_main_setups = on_every_setup.into_iter().flatten();
    tevring_testkit::run(
        on_main_setups.map(|test| test.only_on(|setup| setup.disabled().is_empty())).collect(),
        once.into_iter().flatten().collect(),
    );
}
