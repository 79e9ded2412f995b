#!/usr/bin/env bash
# Checks `cargo install --git` and `cargo package` on a snapshot of this tree, as it is now.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/tests/harness.sh
source packaging/tests/harness.sh

cargo=${CARGO:-cargo}
snapshot=$scratch/snapshot
library=$scratch/library

# Uncommitted changes go in too, and the tree need not be a git repository.
take_snapshot() {
    local git=(env -i PATH="$PATH" git -C "$snapshot" -c user.name=snapshot -c user.email=)
    mkdir "$snapshot"
    tar --create --exclude=.git --exclude=target . | tar --extract --no-same-owner -C "$snapshot"
    quietly "${git[@]}" init
    quietly "${git[@]}" add --all
    quietly "${git[@]}" commit --message Snapshot
}

# Cargo keeps a clone of each URL for ever. This home shares only settings and downloads.
use_scratch_home() {
    local name real=${CARGO_HOME:-$HOME/.cargo}
    export CARGO_HOME=$scratch/cargo CARGO_TARGET_DIR=$scratch/target
    export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
    mkdir "$CARGO_HOME"
    for name in config config.toml registry .package-cache; do
        [[ ! -e $real/$name ]] || ln -s "$real/$name" "$CARGO_HOME"
    done
}

cargo_install_gives_a_working_command() {
    local command=$scratch/root/bin/tevring
    quietly "$cargo" install --locked --debug --root "$scratch/root" --git "file://$snapshot" tevring-cli
    prints "Linux $(uname -r)" "$command" probe
    prints poll-fresh "$command" bench pipe --workloads one-pipe --rows poll --rounds 1
    refuses 'make install' "$command" run -- true
}

# Cargo builds each package from its archive alone.
the_packages_build_and_hold_only_what_users_need() {
    local packages=$CARGO_TARGET_DIR/package
    quietly "$cargo" package --locked --manifest-path "$snapshot/Cargo.toml" \
        -p tevring -p tevring-macros -p tevring-harness -p tevring-cli
    mkdir "$library" "$scratch/command"
    tar --extract --strip-components 1 -C "$library" -f "$packages"/tevring-[0-9]*.crate
    tar --extract --strip-components 1 -C "$scratch/command" -f "$packages"/tevring-cli-*.crate
    local common='Cargo.lock Cargo.toml Cargo.toml.orig LICENSE-APACHE LICENSE-MIT README.md'
    same "$common examples guide.md operations.md src" "$(cd "$library" && LC_ALL=C && echo *)"
    same "$common src" "$(cd "$scratch/command" && LC_ALL=C && echo *)"
    quietly cmp "$snapshot/LICENSE-MIT" "$library/LICENSE-MIT"
    quietly cmp "$snapshot/docs/guide.md" "$library/guide.md"
}

a_new_project_runs_the_first_example_of_the_readme() {
    local project=$scratch/first
    quietly "$cargo" new --vcs none "$project"
    echo "tevring = { path = \"$library\" }" >>"$project/Cargo.toml"
    awk '/^```/ && inside { exit } inside; /^```rust/ { inside = 1 }' "$library/README.md" \
        >"$project/src/main.rs"
    quietly "$cargo" build --manifest-path "$project/Cargo.toml"
    same hello "$(timeout 60 "$CARGO_TARGET_DIR/debug/first")"
}

# The dependencies are those that the page gives, and the checks those of the example.
a_new_project_runs_the_ported_service_from_a_git_url() {
    local project=$scratch/service checks=$snapshot/crates/tevring/tests/examples
    quietly "$cargo" new --vcs none "$project"
    awk '/^```/ && inside { exit } inside; /^\[dependencies\]/ { inside = 1 }' "$snapshot/docs/from-tokio.md" |
        sed "s|git = \"[^\"]*\"|git = \"file://$snapshot\"|" >>"$project/Cargo.toml"
    cp "$snapshot/crates/tevring-ecosystem/examples/service.rs" "$project/src/main.rs"
    # So that a new release of some dependency cannot fail this.
    cp "$snapshot/Cargo.lock" "$project"
    quietly "$cargo" build --manifest-path "$project/Cargo.toml"
    # shellcheck disable=SC2016 # The inner shell expands these.
    quietly env -C "$CARGO_TARGET_DIR" scratch="$scratch" examples=debug bash -euc '
        for part in harness short ecosystem; do . "$0/$part.sh"; done
        run_check auto check_service_works_on_tevring' "$checks"
}

take_snapshot
use_scratch_home
cd "$scratch"
check cargo_install_gives_a_working_command \
    the_packages_build_and_hold_only_what_users_need \
    a_new_project_runs_the_first_example_of_the_readme \
    a_new_project_runs_the_ported_service_from_a_git_url
