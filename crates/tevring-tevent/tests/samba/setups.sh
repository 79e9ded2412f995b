# shellcheck shell=bash
# The ways to run Samba, for scripts to source:
#
#   stock     the system's libtevent
#   standard  the drop-in
#   io_uring  the drop-in, waiting in the ring
#   refused   the drop-in, asked for io_uring under a seccomp filter that refuses it
#
# With +module after its name, the share has vfs_tevring too.
# TEVRING_READINESS and TEVRING_DISABLE pass through.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repository=$(cd "$here/../../../.." && pwd -P)
tevring=$repository/target/release/tevring
refuse_io_uring=$repository/target/samba/refuse-io-uring
export TEVRING_DROPIN_DIR=${TEVRING_DROPIN_DIR:-$repository/target/dropin}

# shellcheck source=scripts/samba-env.sh
source "$repository/scripts/samba-env.sh"

# in_setup SETUP COMMAND...
in_setup() {
    local prefix
    case ${1%+module} in
    stock) prefix=() ;;
    standard | io_uring) prefix=("$tevring" run --backend "$1" --) ;;
    refused) prefix=("$refuse_io_uring" "$tevring" run --backend io_uring --) ;;
    *)
        echo "unknown setup '$1'; the choices are stock, standard, io_uring and refused" >&2
        return 2
        ;;
    esac
    SAMBA_SETUP=${1%+module} "${prefix[@]}" "${@:2}"
}

# with_smbd SETUP COMMAND...: both smbd and COMMAND run in that setup.
with_smbd() {
    local module=()
    [[ $1 != *+module ]] || module=(SMB_MODULE="$repository/target/vfs/tevring.so"
        SMB_EXTRA_GLOBAL='log level = 0 vfs:3' SMB_EXTRA_SHARE='vfs objects = acl_xattr streams_xattr tevring')
    in_setup "$1" env "${module[@]}" "$here/with-smbd.sh" "${@:2}"
}

# A script's background jobs ignore Ctrl-C, so pass it on to their servers as SIGTERM.
stop_servers() {
    local job
    for job in $(jobs -rp); do
        ps -o pid= --ppid "$job" | xargs --no-run-if-empty kill || true
    done
    wait
}
trap 'stop_servers; exit 130' INT
trap 'stop_servers; exit 143' TERM

# Prints why this machine cannot provide a setup, or nothing if it can.
obstacle_to() {
    local probe
    case ${1%+module} in
    io_uring)
        probe=$("$tevring" probe --json) || return
        [[ $probe != *'"usable": false'* ]] || echo "io_uring is unusable here; see tevring probe"
        ;;
    refused) "$refuse_io_uring" true 2>&1 || (($? == 125)) ;;
    esac
}
