//! A private smbd with the module.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tevring_smb_client::{Client, Request};
use tevring_testkit::{Setup, reset_hang_guard};

use crate::support::Outcome;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub struct Server {
    launcher: Child,
    port: u16,
    home: PathBuf,
}

/// How many of a connection's requests went each way.
#[derive(Debug, PartialEq)]
pub struct Counts {
    pub at_once: u64,
    pub handed_off: u64,
    pub passed_on: u64,
}

/// A folder that the guest may use.
pub fn folder() -> Outcome<TempDir> {
    reset_hang_guard(Duration::from_secs(240));
    let folder = tempfile::tempdir()?;
    fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
    Ok(folder)
}

/// Bytes that differ with their place and with `seed`.
pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + at / 4093 + seed) as u8).collect()
}

impl Server {
    /// `lines` go into the section of `ours`, and may open further ones. `common` go into both.
    pub fn start(setup: &Setup, folder: &Path, common: &str, lines: &str) -> Outcome<Self> {
        let module = std::env::var("SMB_MODULE").or(Err("run this with `make test-vfs`"))?;
        // smbd does not take an anonymous client for the owner of the files that it makes.
        let access = "guest ok = yes\nread only = no\nforce create mode = 0666";
        let common = format!("path = {}\n{access}\n{common}", folder.display());
        let disabled = Vec::from_iter(setup.disabled().iter().map(ToString::to_string));
        let mut launcher =
            Command::new(format!("{REPOSITORY}/crates/tevring-tevent/tests/samba/with-smbd.sh"))
                .args(["sh", "-c", "echo $SMB_PORT $SMB_DIR; read -r _ || true"])
                .env("SMB_MODULE", module)
                .env("SMB_EXTRA_GLOBAL", "log level = 0 vfs:3\nsmbd profiling level = on")
                .env(
                    "SMB_EXTRA_SHARE",
                    format!("[plain]\n{common}\n[ours]\n{common}\nvfs objects = tevring\n{lines}"),
                )
                .env("TEVRING_BACKEND", setup.backend().to_string())
                .env("TEVRING_DISABLE", disabled.join(","))
                // What is freed is then overwritten, however large.
                .envs([("MALLOC_PERTURB_", "165"), ("MALLOC_MMAP_THRESHOLD_", "33554432")])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
        let mut line = String::new();
        BufReader::new(launcher.stdout.take().ok_or("no pipe")?).read_line(&mut line)?;
        let (port, home) = line.trim_end().split_once(' ').ok_or("smbd did not start")?;
        Ok(Self { launcher, port: port.parse()?, home: home.into() })
    }

    pub fn connect(&self, share: &str) -> Outcome<Client> {
        Ok(Client::connect(self.port, share)?)
    }

    pub fn log(&self) -> Outcome<String> {
        let log = |name| fs::read(self.home.join("log").join(name)).unwrap_or_default();
        Ok(String::from_utf8_lossy(&["samba.log", "log.smbd"].map(log).concat()).into())
    }

    /// Disconnects from the share, which makes the module log them.
    pub fn counts(&self, mut client: Client) -> Outcome<Counts> {
        client.call(Request::Disconnect)?;
        let log = self.log()?;
        let line = log.rsplit_once("] served ").ok_or("the module logged no counts")?.1;
        let mut numbers = line.split(' ').filter_map(|word| word.parse().ok());
        let mut next = || numbers.next().ok_or("a count is missing");
        Ok(Counts { at_once: next()?, handed_off: next()?, passed_on: next()? })
    }

    /// One of smbd's profile counters.
    pub fn counter(&self, name: &str) -> Outcome<u64> {
        let output = Command::new("bash")
            .args(["-c", r#"source "$0" && smbstatus --configfile="$1" --profile"#])
            .arg(format!("{REPOSITORY}/scripts/samba-env.sh"))
            .arg(self.home.join("smb.conf"))
            .output()?;
        let text = String::from_utf8(output.stdout)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.ok_or(format!("smbstatus has no {name}"))?.trim().parse()?)
    }
}

/// The launcher fails if any of smbd's processes has crashed, or will not stop.
impl Drop for Server {
    fn drop(&mut self) {
        let status = self.launcher.wait();
        assert!(std::thread::panicking() || status.is_ok_and(|it| it.success()), "smbd failed");
    }
}
