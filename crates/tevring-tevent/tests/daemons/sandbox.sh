#!/usr/bin/env bash
# Process 1 of the namespaces that run.sh makes. It runs one suite in the setup $SAMBA_SETUP.
#
#   sandbox.sh SUITE FOLDER
#
# The unpacked packages appear in /usr as if installed, and what is written there stays in memory.
# The suite "probe" only tries what the others need of the kernel.
set -Eeuo pipefail

if (($$ != 1)); then
    echo "sandbox.sh must have namespaces of its own; use run.sh" >&2
    exit 2
fi

daemons=$(cd "$(dirname "$0")" && pwd -P)
repository=$(cd "$daemons/../../../.." && pwd -P)
packages=$repository/target/daemons/root
suite=$1
scratch=$2
memory=$scratch/memory

# shellcheck source=crates/tevring-tevent/tests/daemons/steps.sh
source "$daemons/steps.sh"
# shellcheck source=crates/tevring-tevent/tests/daemons/machines.sh
source "$daemons/machines.sh"
# shellcheck source=crates/tevring-tevent/tests/daemons/library.sh
source "$daemons/library.sh"

umask 022
ulimit -c 0
mkdir -p "$memory" "$scratch/logs"
mount -t tmpfs tmpfs "$memory"
overlay /usr "$packages/usr" "$memory/usr"
make_network
cd "$scratch"

if [[ $suite == probe ]]; then
    boot probe 1
else
    # shellcheck disable=SC1090
    source "$daemons/suites/$suite.sh"
    step logs_are_clean
fi
