//! Why there are no figures, and how to get some.

use super::read::folder;
use super::system::{Status, reader};

/// How to make a process publish.
pub fn how_to_publish() -> String {
    format!(
        "Start the program with TEVRING_STATS=on, or with `tevring run --stats`.\n\
         Records are looked for in {}, and the program must have the same TEVRING_STATS_DIR.\n\
         If that folder is missing or full, the figures stay off.",
        folder()
    )
}

/// Why `pid` has no record.
pub fn why_nothing(pid: u32) -> String {
    match Status::of(pid) {
        None => format!("process {pid} does not exist, and has left no usable record"),
        Some(status) if status.pid != pid => format!("{pid} is a thread of process {}", status.pid),
        Some(Status { user, .. }) if ![0, user].contains(&reader()) => {
            format!("process {pid} is user {user}'s: only that user and root can read its figures")
        }
        Some(_) => format!("process {pid} publishes nothing"),
    }
}
