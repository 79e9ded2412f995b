//! `tevring run`, on stand-ins for the drop-in. The Samba tests use it on the real one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use serde_json::json;

use crate::support::{assert_fields, exits_with, says, tevring, text};

const LIBRARY: &str = "libtevent.so.0";

/// A folder of the test's own, removed afterwards.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("run-{}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        Self(folder.canonicalize().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().to_owned()
    }

    /// Makes the folder `name` with an empty library in it.
    fn add_library(&self, name: &str) -> String {
        fs::create_dir_all(self.0.join(name)).unwrap();
        fs::write(self.0.join(name).join(LIBRARY), "").unwrap();
        self.path(name)
    }

    /// `tevring run`, with a library in the folder `chosen`.
    fn run(&self, arguments: &str) -> Command {
        let mut command = tevring(&format!("run {arguments}"));
        command.env("TEVRING_DROPIN_DIR", self.add_library("chosen")).current_dir(&self.0);
        for inherited in ["LD_LIBRARY_PATH", "LD_PRELOAD", "TEVRING_BACKEND", "TEVRING_READINESS"] {
            command.env_remove(inherited);
        }
        command
    }

    fn compile(&self, source: &str, arguments: &str) {
        fs::write(self.0.join("source.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.arg("source.c").args(arguments.split(' ')).current_dir(&self.0);
        exits_with(0, &mut compiler);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

pub fn the_program_takes_over_the_process() {
    let scratch = Scratch::new();
    let mut command = scratch.run("sh -c");
    command.args([r#"echo "$$ $0 $1"; exit 42"#, "--json", "two words"]);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let expected = format!("{} --json two words\n", child.id());
    let output = child.wait_with_output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    assert_eq!(output.status.code(), Some(42));
}

pub fn the_folder_goes_first_as_an_absolute_path() {
    let scratch = Scratch::new();
    for (inherited, rest) in [("", ""), ("/one:/two", ":/one:/two")] {
        let mut command = scratch.run("-- printenv LD_LIBRARY_PATH");
        command.env("TEVRING_DROPIN_DIR", "chosen").env("LD_LIBRARY_PATH", inherited);
        assert_eq!(text(&mut command), format!("{}{rest}\n", scratch.path("chosen")));
    }
}

pub fn options_override_variables_which_pass_unchecked() {
    let scratch = Scratch::new();
    for (options, expected) in [
        ("", "bogus\nbogus\n"),
        ("--backend IO-URING", "io_uring\nbogus\n"),
        ("--backend standard --readiness fresh", "standard\nfresh\n"),
        ("--backend poll_mt --readiness batched", "poll_mt\nbatched\n"),
    ] {
        let mut command = scratch.run(&format!("{options} -- printenv"));
        for variable in ["TEVRING_BACKEND", "TEVRING_READINESS"] {
            command.arg(variable).env(variable, "bogus");
        }
        assert_eq!(text(&mut command), expected);
    }
}

pub fn stats_and_stall_set_their_variables() {
    let scratch = Scratch::new();
    for (options, expected) in [
        ("", "bogus\nbogus\n"),
        ("--stats --stall 0.1s", "on\n0.1s\n"),
        ("--stall off", "bogus\noff\n"),
    ] {
        let mut command = scratch.run(&format!("{options} -- printenv"));
        for variable in ["TEVRING_STATS", "TEVRING_STALL"] {
            command.arg(variable).env(variable, "bogus");
        }
        assert_eq!(text(&mut command), expected);
    }
}

pub fn sigpipe_is_not_left_ignored() {
    let status = text(&mut Scratch::new().run("-- grep SigIgn /proc/self/status"));
    let ignored = u64::from_str_radix(status.trim_start_matches("SigIgn:").trim(), 16).unwrap();
    assert_eq!(ignored & (1 << (libc::SIGPIPE - 1)), 0);
}

pub fn a_program_that_cannot_run_exits_as_in_a_shell() {
    let scratch = Scratch::new();
    for (program, status) in [("no-such-program", 127), ("chosen/libtevent.so.0", 126)] {
        let (_, stderr) = exits_with(status, &mut scratch.run(program));
        assert!(stderr.contains(&format!("cannot run {program}: ")), "{stderr}");
    }
}

pub fn the_library_is_found_from_the_command() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("bin")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_tevring"), scratch.path("bin/tevring")).unwrap();
    let mut command = Command::new(scratch.path("bin/tevring"));
    command.args(["run", "printenv", "LD_LIBRARY_PATH"]);
    command.env("TEVRING_DROPIN_DIR", "").env_remove("LD_LIBRARY_PATH");

    let (_, stderr) = exits_with(1, &mut command);
    for advice in ["`make install`", "`make dropin`, and name target/dropin in TEVRING_DROPIN_DIR"]
    {
        assert!(says(&stderr, advice), "{stderr}");
    }
    let multiarch = format!("lib/{}-linux-gnu/tevring", std::env::consts::ARCH);
    for name in [&multiarch, "lib64/tevring", "lib/tevring", "dropin"] {
        let folder = scratch.add_library(name);
        assert!(stderr.contains(&format!("{folder}/{LIBRARY}: No such file")), "{stderr}");
        assert_eq!(text(&mut command), folder + "\n");
    }

    // A folder that the user named is not passed over for another.
    let (_, stderr) = exits_with(1, command.env("TEVRING_DROPIN_DIR", scratch.path("bin")));
    assert!(stderr.contains(&scratch.path("bin/libtevent.so.0")), "{stderr}");
    assert!(says(&stderr, "Correct or unset TEVRING_DROPIN_DIR"), "{stderr}");
}

pub fn a_folder_that_the_linker_would_split_is_refused() {
    let scratch = Scratch::new();
    for (options, folder, complaint) in
        [("", "a:b", "LD_LIBRARY_PATH cannot hold"), ("--preload", "a b", "LD_PRELOAD cannot hold")]
    {
        let mut command = scratch.run(&format!("{options} true"));
        command.env("TEVRING_DROPIN_DIR", scratch.add_library(folder));
        let (_, stderr) = exits_with(1, &mut command);
        assert!(stderr.contains(complaint), "{stderr}");
    }
}

pub fn only_an_rpath_needs_preload() {
    let scratch = Scratch::new();
    let [mut plain, mut preloading] = ["./program", "--preload ./program"].map(|a| scratch.run(a));
    let [own, ours] = [("own", 10), ("chosen", 20)].map(|(folder, mark)| {
        scratch.add_library(folder);
        let options = format!("-shared -Wl,-soname,{LIBRARY} -o {folder}/{LIBRARY}");
        scratch.compile(&format!("int mark(void) {{ return {mark}; }}"), &options);
        mark
    });
    for (tags, winner) in [("--enable-new-dtags", ours), ("--disable-new-dtags", own)] {
        let options = format!("own/{LIBRARY} -Wl,-rpath,$ORIGIN/own,{tags} -o program");
        scratch.compile("int mark(void); int main(void) { return mark(); }", &options);
        exits_with(winner, &mut plain);
        exits_with(ours, &mut preloading);
    }
}

pub fn json_gives_the_plan_and_runs_nothing() {
    let scratch = Scratch::new();
    let printed = text(&mut scratch.run("--json --backend epoll -- touch ran"));
    let plan: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_fields(&plan, "schema_version tevring_version library command environment");
    assert_eq!(plan["library"], scratch.path("chosen/libtevent.so.0"));
    assert_eq!(plan["command"], json!(["touch", "ran"]));
    assert_eq!(
        plan["environment"],
        json!({ "LD_LIBRARY_PATH": scratch.path("chosen"), "TEVRING_BACKEND": "epoll" })
    );
    assert!(!scratch.0.join("ran").exists());
}
