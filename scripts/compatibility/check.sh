#!/usr/bin/env bash
# Checks that what was built or written for each release in releases.txt works with this tree.
#
#   check.sh LIBRARY
set -euo pipefail
library=$(realpath "${1:?usage: check.sh LIBRARY}")
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/tests/harness.sh
source packaging/tests/harness.sh
# shellcheck source=scripts/compatibility/tool.sh
source scripts/compatibility/tool.sh

export LC_ALL=C
cargo=${CARGO:-cargo}
here=scripts/compatibility
dropin=crates/tevring-tevent
cc=("${CC:-cc}" -std=gnu11 -pthread -fPIC -Wall -Wextra -Werror -Wno-deprecated-declarations)

# unpack FOLDER
unpack() {
    rm -rf "$1"
    mkdir -p "$1"
    git archive "$revision" | tar --extract --no-same-owner -C "$1"
}

# Without the release type, a new version number would excuse any break.
the_crate_keeps_its_public_api() {
    prints 'no semver update required' "$semver_checks" semver-checks --color never --package tevring \
        --all-features --release-type minor --baseline-root "$release/crates/tevring"
    [[ $output =~ checks:\ [1-9][0-9]*\ pass ]] || fail "no check ran:"$'\n'"$output"
}

# cargo-semver-checks does not compare the types of arguments and results. The compiler does.
the_released_tests_and_examples_compile_against_the_crate() {
    local users=$release-users features module
    unpack "$users"
    rm -r "$users"/crates/tevring/src/* "$users"/crates/tevring-{cli,tevent}
    touch "$users/crates/tevring/src/lib.rs"
    sed -i -e '/^default-members/d' -e "s|^tevring = .*|tevring = { path = \"$PWD/crates/tevring\" }|" \
        -e 's/^missing_docs = .*/warnings = "allow"/' "$users/Cargo.toml"
    sed -i -e 's/^name = "tevring"/name = "released"/' \
        -e '/^\[dependencies\]/a tevring.workspace = true' "$users/crates/tevring/Cargo.toml"
    # The hidden engine is outside the promise.
    while read -r module; do
        : >"$module"
        sed -i "/\b$(basename "$module" .rs)::/d" "${module%/*}/main.rs"
    done < <(grep -rl 'tevring::engine' "$users/crates/tevring/tests")
    features=$(sed -n '/^\[features\]/,/^\[/s|^\([a-z_-]*\) = .*|tevring/\1|p' "$users/crates/tevring/Cargo.toml")
    quietly "$cargo" check --quiet --manifest-path "$users/Cargo.toml" --target-dir target \
        --package released --tests --examples --all-features --features "${features//$'\n'/,}"
}

every_released_symbol_is_exported_under_its_version() {
    local wanted exported missing
    wanted=$(tr '\t' @ <"$release/$dropin/abi/symbols.tsv" | cat - "$release/$dropin/abi/nodes.txt" | sort)
    exported=$(nm --dynamic --defined-only "$library" | awk '{ sub(/@@/, "@", $3); print $3 }' | sort)
    [[ $wanted == *@TEVRING_* ]] || fail "the release lists no symbols"
    missing=$(comm -23 <(echo "$wanted") <(echo "$exported"))
    [[ -z $missing ]] || fail "the library lacks:"$'\n'"$missing"
}

the_header_keeps_its_prototypes_constants_and_layouts() {
    awk -f "$here/declarations.awk" "$release/$dropin/include/tevring.h" >"$scratch/released.c"
    quietly "${cc[@]}" -fsyntax-only -include "$dropin/include/tevring.h" "$scratch/released.c"
}

the_released_c_programs_compile_against_the_header() {
    local copy=$scratch/$revision
    cp -r "$release/$dropin" "$copy"
    cp "$dropin/include/tevring.h" "$copy/include"
    quietly "${cc[@]}" -fsyntax-only -I "$copy/include" "$copy"/examples/*.c "$copy"/tests/c/native_*.c
}

# They are built with the released header, as a program from that time was.
the_released_c_tests_pass_on_the_library() {
    local setup tests=$release/$dropin/tests/c
    quietly "${cc[@]}" -Wl,-z,now -o "$scratch/tests" "$tests"/native_*.c "$tests"/harness/*.c "$library" -ltalloc
    for setup in io_uring epoll poll; do
        quietly env LD_LIBRARY_PATH="${library%/*}" "$scratch/tests" dropin "$library" --setup "$setup"
    done
}

checks=()
for name in every_released_symbol_is_exported_under_its_version \
    the_header_keeps_its_prototypes_constants_and_layouts \
    the_released_c_programs_compile_against_the_header \
    the_released_c_tests_pass_on_the_library \
    the_crate_keeps_its_public_api \
    the_released_tests_and_examples_compile_against_the_crate; do
    [[ $name != *"${ONLY:-}"* ]] || checks+=("$name")
done
mapfile -t revisions < <(grep -v -e '^#' -e '^$' "$here/releases.txt")
((${#checks[@]} > 0)) || fail "no check has '$ONLY' in its name"
((${#revisions[@]} > 0)) || fail "$here/releases.txt names no release"

for revision in "${revisions[@]}"; do
    current=${revision:0:7}
    if ! git cat-file -e "$revision^{commit}" 2>/dev/null; then
        echo "SKIPPED: compatibility with $current, which this tree's git history lacks." \
            "Use a full clone, or run: git fetch --unshallow" >&2
        continue
    fi
    echo "Against the release $current:"
    release=$PWD/target/releases/$current
    unpack "$release"
    check "${checks[@]}"
done
