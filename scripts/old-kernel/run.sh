#!/usr/bin/env bash
# Runs the library's tests on Debian 12's Linux 6.1, under qemu's software emulation.
# The guest has one CPU, a scratch disk and no network device. old-kernel.mk lists the settings.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin

home=$PWD/target/old-kernel
unpacked=$home/${KERNEL:-6.1}
log=${LOG:-$home/log}
minutes=${MINUTES:-60}
work=$(mktemp -d "$home/run.XXXXXX")
guest=$work/guest
trap 'rm -rf "$work"' EXIT

fail() {
    echo "test-old-kernel: $*" >&2
    exit 1
}

# Prints the arguments that each test program gets.
test_arguments() {
    case ${MATRIX:-main} in
    main) echo --skip={-no-,-8-entries,::auto-batched,::epoll-fresh,::poll-batched,inject::} ;;
    full) ;;
    *) fail "MATRIX is '$MATRIX'; choose main or full" ;;
    esac
    echo "${ONLY:-}"
}

# build COMMAND ARGUMENT...: runs cargo, and prints the programs that it made. A little
# optimisation saves more emulation than it costs, and keeps the debug assertions.
build() {
    "${CARGO:-cargo}" "$@" --locked --target-dir "$home/build" --message-format json-render-diagnostics \
        --config profile.dev.package.tevring.opt-level=1 --config profile.dev.package.tevring.debug=false |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# add_program PROGRAM PLACE: copies it to the guest with the libraries that it loads.
add_program() {
    strip --strip-debug -o "$guest/$2" "$1"
    ldd "$1" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory "$guest"
}

add_tests() {
    local suite program targets=()
    for suite in ${SUITES:-}; do
        if [[ $suite == lib ]]; then targets+=(--lib); else targets+=(--test "$suite"); fi
    done
    build test --no-run --package tevring --all-features "${targets[@]:---tests}" >"$work/tests"
    while read -r program; do
        suite=${program##*/}
        add_program "$program" "tests/${suite%-*}"
    done <"$work/tests"
    build build --package tevring-cli >"$work/command"
    add_program "$(<"$work/command")" bin/tevring
}

make_disk() {
    local applet
    umask 022
    # The tests have the path of their scratch folder compiled in.
    mkdir -p "$guest"/{bin,dev,etc,proc,sys,tests,tmp} "$guest/$home/build/tmp"
    chmod 1777 "$guest/tmp"
    test_arguments >"$guest/arguments"
    printf '%s localhost\n' 127.0.0.1 ::1 >"$guest/etc/hosts"
    install scripts/old-kernel/init.sh "$guest/init"
    install "$(find "$unpacked" -path '*/bin/busybox')" "$guest/bin"
    for applet in $("$guest/bin/busybox" --list); do
        [[ $applet == busybox ]] || ln -s busybox "$guest/bin/$applet"
    done
    # The tests of child processes need these. busybox's sh picks an applet by its name, and its
    # cat dies of a closed output before it has anything to write.
    rm "$guest"/bin/{sh,cat}
    add_program /bin/sh bin/sh
    add_program /bin/cat bin/cat
    add_tests
    # With ea_inode, ext4 takes the largest extended attributes.
    mke2fs -q -t ext4 -O ea_inode -b 4096 -d "$guest" "$work/disk" 2G >/dev/null
}

# With icount the busy guest's clock counts instructions, so a slow host trips no hang guard.
# A panic reboots, which ends qemu. A queue without interrupts lets IOPOLL reach the disk.
boot() {
    local qemu=(qemu-system-x86_64)
    local options='console=ttyS0 quiet panic=-1 oops=panic mitigations=off nvme.poll_queues=1'
    if [[ -x $unpacked/usr/bin/qemu-system-x86_64 ]]; then
        local libraries=$unpacked/usr/lib/x86_64-linux-gnu
        qemu=(env LD_LIBRARY_PATH="$libraries:$unpacked/lib/x86_64-linux-gnu"
            QEMU_MODULE_DIR="$libraries/qemu" "$unpacked/usr/bin/qemu-system-x86_64"
            -L "$unpacked/usr/share/qemu" -L "$unpacked/usr/share/seabios")
    fi
    timeout --foreground --kill-after 5 "${minutes}m" "${qemu[@]}" \
        -accel tcg -icount shift=0 -smp 1 -m 2G \
        -nodefaults -nic none -display none -serial stdio -no-reboot \
        -drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" \
        -device nvme,drive=disk,serial=scratch \
        -kernel "$unpacked"/boot/vmlinuz-* \
        -append "$options root=/dev/nvme0n1 rootwait rw init=/init" </dev/null
}

# Keeps all of the console in the log, and shows it but for the trials that passed or were skipped.
record() {
    sed --unbuffered 's/\r$//' | tee "$log" |
        sed --unbuffered -E '/^test .* \.\.\. (ok|ignored.*)$|^$/d'
}

summarise() {
    echo "Skipped, by reason:"
    sed -n 's/^test .* \.\.\. ignored[, ]*//p' "$log" | sort | uniq -c | sort -rn
    awk -v seconds=$((SECONDS - booted)) '
        /^test result:/ { passed += $4; failed += $6; skipped += $8 }
        END {
            printf "%d passed, %d skipped, %d failed in %d s\n", passed, skipped, failed, seconds
            exit passed + failed == 0
        }' "$log"
}

make_disk
booted=$SECONDS
status=0
boot | record || status=$?
ran=yes
summarise || ran=
((status != 124)) || fail "the guest was stopped after $minutes minutes; see $log"
((status == 0)) || fail "qemu ended with status $status"
verdict=$(sed -n 's/^Verdict: //p' "$log")
[[ $verdict == passed ]] || fail "${verdict:-the guest died without a verdict}; see $log"
[[ -n $ran ]] || fail "no test ran; see $log"
