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
}

pub fn in_repository(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3);
    root.expect("the harness is three folders deep").join(path)
}

impl Contender {
    /// The program built from `contenders/` for `library`.
    pub fn built(name: &str, role: Role, library: &str) -> Self {
        let program = in_repository(&format!("target/peers/release/with-{library}"));
        Self { name: name.into(), role, program, arguments: "{task}".into() }
    }

    /// tevring, then each of `peers`.
    pub fn tevring_beside(peers: &[&str]) -> Vec<Self> {
        let peers = peers.iter().map(|peer| Self::built(peer, Role::Peer, peer));
        [Self::built("tevring", Role::Ours, "tevring")].into_iter().chain(peers).collect()
    }

    pub fn command(&self, task: &[String]) -> Vec<String> {
        let expand = |word| match word {
            "{task}" => task.to_vec(),
            "{size}" | "{file}" => task.iter().skip(1).take(1).cloned().collect(),
            "{buffers}" => task.iter().skip(2).take(1).cloned().collect(),
            _ => vec![word.into()],
        };
        let arguments = self.arguments.split_whitespace().flat_map(expand);
        [self.program.to_string_lossy().into()].into_iter().chain(arguments).collect()
    }
}
