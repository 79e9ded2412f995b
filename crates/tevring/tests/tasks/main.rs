//! What a user of tevring's async API may rely on, checked on every back end.

#[macro_use]
mod support;

mod aborting;
#[cfg(feature = "macros")]
mod attributes;
mod backlogs;
mod batches;
mod blocking;
mod cached_files;
mod cancel_safety;
mod clearing;
#[cfg(feature = "futures-io")]
mod conventions;
mod copying;
mod cores;
mod crowds;
mod datagrams;
mod deadlines;
mod destructors;
mod directories;
mod dropped_file_calls;
#[cfg(all(feature = "futures-io", feature = "tokio"))]
mod families;
#[cfg(all(feature = "futures-io", feature = "tokio"))]
mod file_traits;
mod files;
mod fork;
#[cfg(feature = "futures-io")]
mod futures_io;
mod halves;
#[cfg(feature = "hyper")]
mod hyper;
mod interrupts;
mod join_sets;
mod joined;
mod kept_futures;
mod lifetimes;
mod listeners;
mod memory;
mod outside;
mod owned_buffers;
mod peeking;
#[cfg(all(feature = "futures-io", feature = "tokio"))]
mod processes;
mod reading;
mod scheduling;
mod sending_files;
mod sharing;
mod slow_disk;
mod socket_options;
mod sources;
mod spawning;
#[cfg(all(feature = "futures-io", feature = "tokio"))]
mod stdio;
mod streams;
mod threads;
mod time;
#[cfg(feature = "tracing")]
mod tracing;
#[cfg(feature = "axum")]
mod under_tokio;
mod unix_addresses;
mod waking;
#[cfg(feature = "tokio")]
mod with_tokio;
mod writing;

fn main() {
    let (on_every_setup, once): (Vec<_>, Vec<_>) = [
        aborting::tests(),
        #[cfg(feature = "macros")]
        attributes::tests(),
        backlogs::tests(),
        batches::tests(),
        blocking::tests(),
        cached_files::tests(),
        cancel_safety::tests(),
        clearing::tests(),
        #[cfg(feature = "futures-io")]
        conventions::tests(),
        copying::tests(),
        cores::handing::tests(),
        cores::launching::tests(),
        #[cfg(feature = "axum")]
        cores::with_tokio::tests(),
        datagrams::tests(),
        deadlines::tests(),
        destructors::tests(),
        directories::tests(),
        dropped_file_calls::tests(),
        #[cfg(all(feature = "futures-io", feature = "tokio"))]
        file_traits::tests(),
        files::tests(),
        fork::tests(),
        #[cfg(feature = "futures-io")]
        futures_io::tests(),
        halves::tests(),
        #[cfg(feature = "hyper")]
        hyper::tests(),
        interrupts::tests(),
        join_sets::tests(),
        joined::tests(),
        kept_futures::tests(),
        lifetimes::tests(),
        listeners::tests(),
        memory::tests(),
        outside::tests(),
        owned_buffers::tests(),
        peeking::tests(),
        peeking::tcp::tests(),
        peeking::unix::tests(),
        #[cfg(all(feature = "futures-io", feature = "tokio"))]
        processes::tests(),
        reading::tests(),
        scheduling::tests(),
        sending_files::tests(),
        sharing::tests(),
        slow_disk::tests(),
        socket_options::tests(),
        sources::tests(),
        spawning::tests(),
        #[cfg(all(feature = "futures-io", feature = "tokio"))]
        stdio::tests(),
        streams::tests(),
        threads::tests(),
        time::tests(),
        #[cfg(feature = "tracing")]
        tracing::tests(),
        #[cfg(feature = "axum")]
        under_tokio::tests(),
        unix_addresses::tests(),
        waking::tests(),
        #[cfg(feature = "tokio")]
        with_tokio::tests(),
        writing::tests(),
        // Last, so that the longest trials share the cores with few others.
        crowds::tests(),
    ]
    .into_iter()
    .unzip();
    tevring_testkit::run(
        on_every_setup.into_iter().flatten().collect(),
        once.into_iter().flatten().collect(),
    );
}
