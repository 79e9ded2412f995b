//! A private smbd, and the process that it forks for a connection.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use tevring_smb_client::Client;

use crate::contest::{Contender, in_repository};
use crate::host;

pub const SHARE: &str = "data";
/// The same folder, with `smbd async dosmode`.
pub const ASYNC_SHARE: &str = "async";

pub struct Smbd {
    /// It stops smbd and clears up when its input ends, also if the harness is killed.
    script: Child,
    port: u16,
    listener: u32,
    /// The libtevent that it must have loaded, if not the system's.
    library: Option<PathBuf>,
}

impl Smbd {
    /// The contender's arguments are lines of smb.conf and `VARIABLE=value`, separated by
    /// semicolons. `{program}` in them is the build that is measured.
    pub fn start(contender: &Contender, folder: &Path, cpu: usize) -> Result<Self> {
        let script = in_repository("crates/tevring-tevent/tests/samba/with-smbd.sh");
        let mut words =
            Contender { program: script, arguments: "sh -c".into(), ..contender.clone() }
                .command(&[]);
        words.push("echo $SMB_PORT $SMB_PID; cat".into());
        let mut command = host::lasting_command_on(cpu, &words);
        command.env_remove("LD_LIBRARY_PATH").env_remove("SAMBA_VFS_DIR");

        let mut lines = format!("path = {}\nguest ok = yes\nread only = no\n", folder.display());
        let mut library = None;
        let program = contender.program.to_string_lossy();
        for setting in contender.arguments.replace("{program}", &program).split(';') {
            match setting.trim().split_once('=') {
                Some((name, value)) if name.starts_with(char::is_uppercase) => {
                    command.env(name, value);
                    if name == "LD_LIBRARY_PATH" {
                        let file = Path::new(value).join("libtevent.so.0");
                        let found = file.canonicalize();
                        library = Some(found.with_context(|| format!("cannot find {file:?}"))?);
                    }
                }
                _ => lines += &format!("{setting}\n"),
            }
        }
        let shares = format!("[{SHARE}]\n{lines}[{ASYNC_SHARE}]\n{lines}smbd async dosmode = yes");
        command.env("SMB_EXTRA_GLOBAL", "map to guest = bad user").env("SMB_EXTRA_SHARE", shares);

        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(script.stdout.take().expect("its output is piped")).read_line(&mut line)?;
        let Some((port, listener)) = line.trim().split_once(' ') else {
            bail!("with-smbd.sh ended with {}", script.wait()?);
        };
        Ok(Self { script, port: port.parse()?, listener: listener.parse()?, library })
    }

    /// Lends `work` a new connection and the id of the process that serves it. Then it waits for
    /// that process to go, which would otherwise disturb the next turn.
    pub fn with_client<T>(
        &self,
        share: &str,
        work: impl FnOnce(&mut Client, u32) -> Result<T>,
    ) -> Result<T> {
        let earlier = self.children()?;
        let mut client = Client::connect(self.port, share).context("cannot connect")?;
        let mut new = self.children()?;
        new.retain(|child| !earlier.contains(child));
        let [process] = new[..] else { bail!("smbd forked {} processes for it", new.len()) };
        if let Some(library) = &self.library {
            let maps = fs::read_to_string(format!("/proc/{process}/maps"))?;
            ensure!(maps.contains(&*library.to_string_lossy()), "smbd did not load {library:?}");
        }
        let outcome = work(&mut client, process)?;
        drop(client);
        let start = Instant::now();
        while self.children()?.contains(&process) {
            ensure!(start.elapsed() < Duration::from_secs(10), "smbd outlives its connection");
            thread::sleep(Duration::from_micros(500));
        }
        Ok(outcome)
    }

    fn children(&self) -> Result<Vec<u32>> {
        let list = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.listener))?;
        Ok(list.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }
}

impl Drop for Smbd {
    fn drop(&mut self) {
        // This closes its input first. The script itself reports a crash.
        let _ = self.script.wait();
    }
}
