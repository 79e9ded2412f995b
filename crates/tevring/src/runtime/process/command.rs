//! How to start a child.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitStatus, Output, Stdio};

use super::child::Child;
use super::reaping::reap_later;
use crate::runtime::turns::allowance;

/// The same choices as [`std::process::Command`], for a [`Child`] that tasks can wait for.
///
/// ```
/// use tevring::process::Command;
///
/// let output = Command::new("sh").args(["-c", "echo $WORD"]).env("WORD", "hello").output();
/// assert_eq!(tevring::block_on(output)??.stdout, b"hello\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Command {
    std: std::process::Command,
    kill_on_drop: bool,
}

impl From<std::process::Command> for Command {
    fn from(std: std::process::Command) -> Self {
        Self { std, kill_on_drop: false }
    }
}

macro_rules! as_in_std {
    ($($doc:literal $name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = $doc]
        pub fn $name<$($generics)*>(&mut self, $($argument: $type),*) -> &mut Self {
            self.std.$name($($argument),*);
            self
        }
    )*};
}

impl Command {
    /// For `program`, with no arguments, and this process's environment and working directory.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Self {
        std::process::Command::new(program).into()
    }

    /// The choices so far.
    pub fn as_std(&self) -> &std::process::Command {
        &self.std
    }

    /// For a choice that has no method here.
    pub fn as_std_mut(&mut self) -> &mut std::process::Command {
        &mut self.std
    }

    /// The same choices, less [`kill_on_drop`](Self::kill_on_drop).
    pub fn into_std(self) -> std::process::Command {
        self.std
    }

    as_in_std! {
        "Adds an argument." arg[S: AsRef<OsStr>](arg: S);
        "Adds arguments." args[I: IntoIterator<Item = S>, S: AsRef<OsStr>](args: I);
        "Sets the name that the program is told it has." arg0[S: AsRef<OsStr>](arg: S);
        "Sets an environment variable." env[K: AsRef<OsStr>, V: AsRef<OsStr>](key: K, value: V);
        "Sets environment variables."
        envs[I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>](variables: I);
        "Leaves an environment variable out." env_remove[K: AsRef<OsStr>](key: K);
        "Leaves out every environment variable, inherited or set so far." env_clear[]();
        "Sets its working directory." current_dir[P: AsRef<Path>](dir: P);
        "Sets its standard input, which by default is inherited." stdin[T: Into<Stdio>](source: T);
        "Sets its standard output, which by default is inherited." stdout[T: Into<Stdio>](target: T);
        "Sets its standard error, which by default is inherited." stderr[T: Into<Stdio>](target: T);
        "Sets its user." uid[](id: u32);
        "Sets its group." gid[](id: u32);
        "Puts it in a process group, or with 0 in a new one." process_group[](group: i32);
    }

    /// Runs `work` in the child, between `fork` and `exec`.
    ///
    /// # Safety
    ///
    /// As for [`CommandExt::pre_exec`]: `work` may do only what is safe in a signal handler.
    #[allow(unsafe_code)]
    pub unsafe fn pre_exec<F>(&mut self, work: F) -> &mut Self
    where
        F: FnMut() -> io::Result<()> + Send + Sync + 'static,
    {
        // SAFETY: the caller vouches for `work`.
        unsafe { self.std.pre_exec(work) };
        self
    }

    /// Has the child sent `SIGKILL` if its [`Child`], or a future that holds it, is dropped first.
    pub fn kill_on_drop(&mut self, kill_on_drop: bool) -> &mut Self {
        self.kill_on_drop = kill_on_drop;
        self
    }

    /// What [`kill_on_drop`](Self::kill_on_drop) was given. The default is `false`.
    pub fn get_kill_on_drop(&self) -> bool {
        self.kill_on_drop
    }

    /// Starts the child. This needs no task.
    ///
    /// As with std and tokio, the calling thread waits until the program has been found and loaded.
    /// If that is on a slow disk, call this in [`spawn_blocking`](crate::task::spawn_blocking).
    pub fn spawn(&mut self) -> io::Result<Child> {
        reap_later(None);
        Ok(Child::new(self.std.spawn()?, self.kill_on_drop))
    }

    /// Starts the child now, and gives a future for its exit status. Any pipes to it are closed.
    pub fn status(&mut self) -> impl Future<Output = io::Result<ExitStatus>> + use<> {
        let child = self.spawn();
        async {
            allowance().await;
            let mut child = child?;
            (child.stdout, child.stderr) = (None, None);
            child.wait().await
        }
    }

    /// Starts the child now, and gives a future for its exit status and all that it writes.
    ///
    /// As with tokio, this sets both outputs to pipes, whatever they were, and standard input is
    /// inherited by default.
    pub fn output(&mut self) -> impl Future<Output = io::Result<Output>> + use<> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        async {
            allowance().await;
            child?.wait_with_output().await
        }
    }
}
