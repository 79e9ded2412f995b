//! Unmodified libraries on our sockets, files and timers, on every back end.

#[macro_use]
mod support;

mod with_axum;
mod with_channels;
mod with_streams;
mod with_tonic;

fn main() {
    let all = [with_axum::all(), with_channels::all(), with_streams::all(), with_tonic::all()];
    tevring_testkit::run(all.into_iter().flatten().collect(), Vec::new());
}
