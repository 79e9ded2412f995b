//! Starting the command and reading what it prints.

use std::process::Command;

use serde_json::Value;
use tevring::{Feature, Support};
use tevring_testkit::{seccomp, skip};

/// The command, with `arguments` split at spaces.
pub fn tevring(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tevring"));
    command.args(arguments.split_whitespace()).env_remove("COLUMNS");
    command
}

/// The pipe benchmark, cut as short as is useful.
pub fn quick_bench(arguments: &str) -> Command {
    quick("pipe", arguments)
}

pub fn quick(benchmark: &str, arguments: &str) -> Command {
    tevring(&format!("bench {benchmark} --rounds 3 --round-length 200us {arguments}"))
}

/// Standard output and standard error of a command that must exit with `status`.
#[track_caller]
pub fn exits_with(status: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// The output of a command that must succeed with nothing on standard error.
#[track_caller]
pub fn text(command: &mut Command) -> String {
    let (stdout, stderr) = exits_with(0, command);
    assert_eq!(stderr, "", "{command:?}");
    stdout
}

#[track_caller]
pub fn json(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

/// Whether `text` holds `phrase`, wherever the lines break.
pub fn says(text: &str, phrase: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    words(text).contains(&words(phrase))
}

#[track_caller]
pub fn assert_fields(object: &Value, fields: &str) {
    let mut expected: Vec<_> = fields.split_whitespace().collect();
    expected.sort_unstable();
    assert_eq!(object.as_object().unwrap().keys().collect::<Vec<_>>(), expected);
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

pub fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| item["name"].as_str().unwrap()).collect()
}

pub fn refuse_io_uring() {
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
}

pub fn skip_without(feature: Feature) {
    if tevring::probe().unwrap().support(feature) != Support::Present {
        skip(format_args!("this kernel gives no {feature}"));
    }
}
