//! Operations on files, pipes and extended attributes, checked on every back end.
//!
//! Where there is a plain system call, it runs on a twin of the file and supplies the answer.

#[macro_use]
#[path = "../behaviour/support/mod.rs"]
#[allow(dead_code, reason = "shared with the behavioural tests")]
mod support;

mod chains;
mod custom;
mod drive;
mod exactly_once;
mod files;
mod identity;
mod order;
mod paths;
mod pipes;
mod positions;
mod read_write;
mod ring_options;
mod stalls;
mod table;
mod workers;
mod xattr;

fn main() {
    let (on_every_setup, once): (Vec<_>, Vec<_>) = [
        chains::tests(),
        custom::tests(),
        exactly_once::tests(),
        identity::tests(),
        order::tests(),
        paths::tests(),
        pipes::tests(),
        positions::tests(),
        read_write::tests(),
        ring_options::tests(),
        stalls::tests(),
        table::tests(),
        workers::tests(),
        xattr::tests(),
    ]
    .into_iter()
    .unzip();
    tevring_testkit::run(
        on_every_setup.into_iter().flatten().collect(),
        once.into_iter().flatten().collect(),
    );
}
