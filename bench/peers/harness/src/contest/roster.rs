//! Who competes, and how each is started.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ours,
    Peer,
    /// Shown beside the others, but never counted as the best peer.
    Yardstick,
}

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub role: Role,
    pub program: PathBuf,
    /// The words of the task replace `{task}`; one of them, `{size}`, `{buffers}` or `{file}`.
    pub arguments: String,
    /// It runs under a seccomp filter that refuses io_uring.
    pub ring_refused: bool,
}

pub fn in_repository(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3);
    root.expect("the harness is three folders deep").join(path)
}

impl Contender {
    pub fn new(name: &str, role: Role, program: impl Into<PathBuf>, arguments: &str) -> Self {
        let (name, program, arguments) = (name.into(), program.into(), arguments.into());
        Self { name, role, program, arguments, ring_refused: false }
    }

    /// The program built from `contenders/` for `library`.
    pub fn built(name: &str, role: Role, library: &str) -> Self {
        let program = in_repository(&format!("target/peers/release/with-{library}"));
        Self::new(name, role, program, "{task}")
    }

    /// tevring, then each of `peers`.
    pub fn tevring_beside(peers: &[&str]) -> Vec<Self> {
        let peers = peers.iter().map(|peer| Self::built(peer, Role::Peer, peer));
        [Self::built("tevring", Role::Ours, "tevring")].into_iter().chain(peers).collect()
    }

    /// tevring with the ring and with it refused, then each of `peers`.
    pub fn both_ways_beside(peers: &[&str]) -> Vec<Self> {
        let mut roster = Self::tevring_beside(peers);
        roster.insert(1, roster[0].refused());
        roster
    }

    pub fn refused(&self) -> Self {
        Self { name: format!("{}-refused", self.name), ring_refused: true, ..self.clone() }
    }

    /// The entry that `--flag` selects in the same program.
    pub fn with_flag(&self, flag: &str) -> Self {
        let arguments = format!("--{flag} {}", self.arguments);
        Self { name: format!("{}-{flag}", self.name), arguments, ..self.clone() }
    }

    pub fn command(&self, task: &[String]) -> Vec<String> {
        let expand = |word| match word {
            "{task}" => task.to_vec(),
            "{size}" | "{file}" => task.iter().skip(1).take(1).cloned().collect(),
            "{buffers}" => task.iter().skip(2).take(1).cloned().collect(),
            _ => vec![word.into()],
        };
        let arguments = self.arguments.split_whitespace().flat_map(expand);
        let filter = self.ring_refused.then(|| in_repository("target/samba/refuse-io-uring"));
        let programs = filter.iter().chain([&self.program]);
        programs.map(|program| program.to_string_lossy().into()).chain(arguments).collect()
    }
}
