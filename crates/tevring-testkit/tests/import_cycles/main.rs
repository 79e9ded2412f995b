//! No source files import each other in a circle, in any crate, unless `allowed.txt` says why.
//!
//! A file imports the file that defines a name it uses, whatever re-exports lie between.
//! Declaring a child module, or re-exporting from one, is no import.

mod modules;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use modules::Imports;

/// Files that all reach each other.
type Cycle = BTreeSet<PathBuf>;

fn crate_roots(folder: &Path) -> Vec<PathBuf> {
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    let mut roots = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, is_hidden) =
            (entry.path(), entry.file_name().to_string_lossy().starts_with('.'));
        if entry.file_type().unwrap().is_dir() && !is_hidden && !path.ends_with("target") {
            roots.extend(crate_roots(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && (is_named(&path, &["lib.rs", "main.rs", "build.rs"])
                || is_named(folder, &["tests", "examples", "benches", "bin"]))
        {
            roots.push(path);
        }
    }
    roots
}

fn reachable<'a>(imports: &'a Imports, from: &'a PathBuf) -> BTreeSet<&'a PathBuf> {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(file) = pending.pop() {
        let next = imports.get(file).into_iter().flat_map(|imported| imported.keys());
        pending.extend(next.filter(|&file| seen.insert(file)));
    }
    seen
}

/// The imports of every crate under `top`, with paths relative to it.
fn imports_under(top: &Path) -> Vec<Imports> {
    let top = top.canonicalize().unwrap();
    let relative = |file: PathBuf| file.strip_prefix(&top).unwrap().to_owned();
    let of_crate = |root: &PathBuf| {
        let files = modules::imports(root).into_iter().map(|(file, imported)| {
            (relative(file), imported.into_iter().map(|(to, name)| (relative(to), name)).collect())
        });
        files.collect()
    };
    crate_roots(&top).iter().map(of_crate).collect()
}

fn cycles(imports: &Imports) -> BTreeSet<Cycle> {
    let reach: Vec<_> = imports.keys().map(|file| (file, reachable(imports, file))).collect();
    let through = |(file, onward): &(&PathBuf, BTreeSet<&PathBuf>)| {
        let members = reach.iter().filter(|(to, back)| onward.contains(to) && back.contains(file));
        members.map(|&(member, _)| member.clone()).collect::<Cycle>()
    };
    reach.iter().map(through).filter(|cycle| !cycle.is_empty()).collect()
}

/// Each paragraph is a reason, in lines that start with `#`, and then the files of one cycle.
fn parse_allowed(text: &str) -> BTreeSet<Cycle> {
    let entry = |paragraph: &str| {
        assert!(paragraph.starts_with('#'), "this cycle has no reason:\n{paragraph}");
        paragraph.lines().filter(|line| !line.starts_with('#')).map(PathBuf::from).collect()
    };
    let paragraphs = text.split("\n\n").map(str::trim).filter(|paragraph| !paragraph.is_empty());
    paragraphs.map(entry).filter(|cycle: &Cycle| !cycle.is_empty()).collect()
}

/// What is wrong under `top`; empty if nothing is.
fn check(top: &Path, allowed: &str) -> String {
    let (allowed, mut found, mut report) = (parse_allowed(allowed), BTreeSet::new(), String::new());
    for imports in imports_under(top) {
        for cycle in cycles(&imports) {
            if !found.insert(cycle.clone()) || allowed.contains(&cycle) {
                continue;
            }
            report += "These files import each other in a circle:\n";
            for file in &cycle {
                writeln!(report, "{}", file.display()).unwrap();
                for (to, name) in imports[file].iter().filter(|(to, _)| cycle.contains(*to)) {
                    writeln!(report, "    takes {name} from {}", to.display()).unwrap();
                }
            }
        }
    }
    for stale in allowed.difference(&found) {
        writeln!(report, "allowed.txt lists a circle that is not there: {stale:?}").unwrap();
    }
    report
}

#[test]
fn the_repository_has_only_the_allowed_cycles() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let report = check(&top, include_str!("allowed.txt"));
    assert!(report.is_empty(), "\n{report}");
}

/// Checks a crate in which `a.rs` imports `b/inner.rs`, whose text is `inner`.
fn check_planted(inner: &str, allowed: &str) -> String {
    let test = std::thread::current().id();
    let top = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("import-cycles-{}-{test:?}", std::process::id()));
    fs::create_dir_all(top.join("b")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; pub use a::{A, make}; pub struct Root;"),
        ("a.rs", "use crate::b::B; pub struct A(B); pub fn make() {}"),
        ("b/mod.rs", "mod inner; pub use inner::Inner as B; struct Shared;"),
        ("b/inner.rs", &format!("pub struct Inner; {inner}")),
    ] {
        fs::write(top.join(file), text).unwrap();
    }
    let report = check(&top, allowed);
    fs::remove_dir_all(top).unwrap();
    report
}

#[test]
fn a_planted_cycle_is_found_however_it_is_spelt() {
    for inner in [
        "use crate::a::A;",
        "use crate::{A as Other};",
        "pub use crate::a::A;",
        "use crate::a::{self}; fn f() { a::make() }",
        "use crate::*; fn f(_: A) {}",
        "fn f() { super::super::make() }",
        "fn f() { use crate::a::{make}; }",
        "fn f() { assert!(crate::a::from_a_macro()) }",
        "mod tests { use crate::A; }",
    ] {
        let report = check_planted(inner, "");
        assert!(report.contains("a.rs\n    takes B from b/inner.rs\nb/inner.rs\n"), "{inner}");
    }
}

#[test]
fn declaring_and_re_exporting_a_child_is_no_import() {
    let inner =
        "use super::Shared; use crate::Root; /** [`crate::A`] */ pub(in crate::b) fn f() {}";
    assert_eq!(check_planted(inner, ""), "");
}

#[test]
fn an_allowed_cycle_passes_until_it_is_gone() {
    let allowed = "# A reason.\na.rs\nb/inner.rs\n";
    assert_eq!(check_planted("use crate::A;", allowed), "");
    assert!(check_planted("", allowed).contains("not there"));
}
