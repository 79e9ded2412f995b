# shellcheck shell=bash
# Source this for the pinned cargo-semver-checks, $semver_checks. It reads rustdoc's JSON, whose
# format changes with Rust: this version knows those of Rust 1.93 and the next few.

semver_checks_version=0.51.0
# Outside target/, so that a fresh clone need not build it again, and apart from the user's own.
semver_checks_root=${XDG_CACHE_HOME:-$HOME/.cache}/tevring/cargo-semver-checks-$semver_checks_version
# shellcheck disable=SC2034
semver_checks=$semver_checks_root/bin/cargo-semver-checks
