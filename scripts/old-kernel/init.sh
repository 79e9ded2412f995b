#!/bin/sh
# The guest's first process. It runs each program in /tests, prints a verdict and powers off.
export PATH=/bin

prepare() {
    mount -t proc proc /proc &&
        mount -t sysfs sysfs /sys &&
        { [ -c /dev/null ] || mount -t devtmpfs devtmpfs /dev; } &&
        mkdir /dev/pts /dev/shm &&
        mount -t devpts devpts /dev/pts &&
        mount -t tmpfs tmpfs /dev/shm &&
        ip link set lo up
}

# A kernel with the newer features backported would prove nothing.
is_old_kernel() {
    tevring probe | tee /tmp/probe &&
        grep -q '^defer_taskrun  *present' /tmp/probe &&
        grep -q '^epoll_wait  *absent' /tmp/probe
}

# As systemd leaves them: some tests raise the soft limit to hold thousands of descriptors.
raise_limits() {
    # shellcheck disable=SC3045 # busybox has these options
    ulimit -H -n 524288
}

run_tests() {
    for program in /tests/*; do
        echo "Running ${program##*/}"
        # Through a pipe, so that no test has the console.
        { xargs "$program" </arguments 2>&1 || echo "Failed: ${program##*/}" | tee /tmp/failed; } | cat
    done
    [ ! -e /tmp/failed ]
}

if ! prepare || ! raise_limits; then
    echo "Verdict: the guest could not be set up"
elif ! is_old_kernel; then
    echo "Verdict: this kernel should have defer_taskrun and lack epoll_wait"
elif ! run_tests; then
    echo "Verdict: some tests failed"
else
    echo "Verdict: passed"
fi
# Changing a terminal's settings waits until its output has gone.
stty sane
reboot -n -f
