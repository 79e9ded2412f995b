//! Small programs that between them use every part of the library, and check all that arrives.

mod common;
mod events;
mod files;
mod sockets;
mod tasks;

use tevring_testkit::{Setup, SetupTest};

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub play: fn(&Setup),
}

macro_rules! scenarios {
    ($($family:ident::$name:ident),* $(,)?) => {
        &[$(Scenario { name: stringify!($name), play: $family::$name }),*]
    };
}

pub const ALL: &[Scenario] = scenarios![
    events::contexts,
    events::watches,
    events::timers,
    events::signals_and_posts,
    events::forks,
    sockets::connection,
    sockets::cancels,
    sockets::multishots,
    sockets::direct_multishots,
    files::paths,
    files::xattrs,
    files::pipes,
    files::direct_and_registered_files,
    tasks::streams,
    tasks::relay,
    tasks::datagrams,
    tasks::async_files,
    tasks::async_folders,
    tasks::async_pipe,
    tasks::blocking_work,
    tasks::child_process,
];

/// One test for each scenario, named `path::scenario`, on the main setups.
pub fn test_each(path: &str, test: fn(Scenario, &Setup)) -> impl Iterator<Item = SetupTest> {
    ALL.iter().map(move |&scenario| {
        let name = format!("{path}::{}", scenario.name);
        SetupTest::new(&name, move |setup| test(scenario, setup)).only_on(Setup::is_main)
    })
}
