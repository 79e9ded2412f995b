#!/usr/bin/env bash
# Runs the async examples as a user would, on every back end and with io_uring refused.
# `make test-examples` builds what this needs; ONLY picks checks by a pattern.
set -euo pipefail
cd "$(dirname "$0")/../../../.."

here=crates/tevring/tests/examples
repository=$PWD examples=target/debug/examples
# Under target/, because /tmp may be a file system without extended attributes.
scratch=$(mktemp -d "$PWD/target/examples-test.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# shellcheck source=crates/tevring/tests/examples/harness.sh
. "$here/harness.sh"
# shellcheck source=crates/tevring/tests/examples/short.sh
. "$here/short.sh"
# shellcheck source=crates/tevring/tests/examples/http_files.sh
. "$here/http_files.sh"
# shellcheck source=crates/tevring/tests/examples/ecosystem.sh
. "$here/ecosystem.sh"

make_site
mapfile -t checks < <(compgen -A function check_ | grep -E -- "${ONLY:-}")
((${#checks[@]} > 0)) || fail "no check matches '${ONLY:-}'"

passed=0 failed=0 skipped=0
for setup in auto io_uring epoll poll refused; do
    for check in "${checks[@]}"; do
        # Inside a condition, bash would ignore `set -e`.
        set +e
        (run_check "$setup" "$check") >"$scratch/log" 2>&1
        status=$?
        set -e
        case $status in
        0) ((++passed)) ;;
        "$SKIPPED") ((++skipped)) && echo "SKIPPED $check on $setup: $(<"$scratch/log")" ;;
        *) ((++failed)) && echo "FAILED $check on $setup" && cat "$scratch/log" ;;
        esac
    done
done
echo "examples: $passed passed, $failed failed, $skipped skipped"
((failed == 0))
