# shellcheck shell=bash
# Machines inside the sandbox. Each has its own processes, host name, /dev, /etc, /var and /run,
# and an address on a bridge that leads nowhere else. So the daemons use their usual paths.

: "${daemons:?}" "${packages:?}" "${scratch:?}" "${memory:?}" "${patience:?}"

network=192.0.2
declare -A init_of=() parent_of=()

# overlay FOLDER ADDITIONS CHANGES: FOLDER shows ADDITIONS too, and writes go under CHANGES.
overlay() {
    mkdir -p "$3"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$2:$1,upperdir=$3/upper,workdir=$3/work" "$1"
}

make_network() {
    ip link add name switch type bridge
    ip link set dev switch up
}

# own_devices FOLDER: so that neither /dev/log nor /dev/shm is the host's.
own_devices() {
    local device
    mkdir -p "$1"
    mount -t tmpfs -o mode=755 tmpfs "$1"
    for device in /dev/{full,fuse,null,random,tty,urandom,zero}; do
        [[ -e $device ]] || continue
        touch "$1/${device##*/}"
        mount --bind "$device" "$1/${device##*/}"
    done
    ln -s /proc/self/fd "$1/fd"
    ln -s fd/0 "$1/stdin"
    ln -s fd/1 "$1/stdout"
    ln -s fd/2 "$1/stderr"
    mkdir -m 1777 "$1/shm"
    mount --rbind "$1" /dev
}

# Prints each message on a line. Debian always has this much of Perl.
receive_syslog() {
    perl -MSocket -e '
        $| = 1;
        umask 0;
        socket(LOG, AF_UNIX, SOCK_DGRAM, 0) and bind(LOG, pack_sockaddr_un("/dev/log")) or die "/dev/log: $!";
        print "$message\n" while defined recv(LOG, $message, 8192, 0)'
}

# Process 1 of a machine. Its disk outlasts it, and `wait` reaps the orphans.
machine_init() {
    local name=$1 disk=$2 packages=$3 logs=$4 folder
    set -e
    overlay /etc "$packages/etc" "$disk/etc"
    overlay /var "$packages/var" "$disk/var"
    # The host may run these daemons itself.
    for folder in /etc/{ctdb/events/legacy,samba,sssd} /var/lib/{ctdb,samba,sss} /var/cache/samba; do
        mkdir -p "$folder" "$disk/own$folder"
        mount --bind "$disk/own$folder" "$folder"
    done
    mkdir -p "$logs"/{ctdb,samba,sssd}
    mount --bind "$logs" /var/log
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t sysfs sysfs /sys
    mkdir /run/{ctdb,samba}
    echo "$name" >/proc/sys/kernel/hostname
    ip link set dev lo up
    own_devices "$disk/dev"
    receive_syslog >>/var/log/syslog &
    until [[ -S /dev/log ]]; do
        kill -0 $!
        sleep 0.02
    done
    touch "$disk/booted"
    wait
}
export -f overlay own_devices receive_syslog machine_init

# boot MACHINE NUMBER: its address ends in NUMBER.
boot() {
    local name=$1 disk=$memory/$1
    rm -f "$disk/booted"
    unshare --mount --net --uts --ipc --pid --fork --mount-proc \
        bash -c 'machine_init "$@"' init "$name" "$disk" "$packages" "$scratch/logs/$name" \
        2>"$scratch/$name.init" &
    parent_of[$name]=$!
    until [[ -e $disk/booted ]]; do
        [[ -e /proc/${parent_of[$name]} ]] || fail "$name did not boot: $(<"$scratch/$name.init")"
        sleep 0.05
    done
    init_of[$name]=$(pgrep --parent "${parent_of[$name]}")

    # It keeps its hardware address across a reboot, since its peers' ARP caches still hold that.
    ip link add name "$name" type veth \
        peer name eth0 address "$(printf '02:00:00:00:00:%02x' "$2")" netns "${init_of[$name]}"
    ip link set dev "$name" master switch up
    on "$name" ip address add "$network.$2/24" dev eth0
    on "$name" ip link set dev eth0 up
    write "$name" /etc/hosts <<<"127.0.0.1 localhost"$'\n'"$network.$2 $name.example.test $name"
    write "$name" /etc/resolv.conf <<<"nameserver 127.0.0.1"
    printf '%s: files\n' passwd group shadow hosts | write "$name" /etc/nsswitch.conf
}

# As in a power cut, the processes stop in mid-step and their peers are told nothing.
power_off() {
    pkill -STOP --ns "${init_of[$1]}" --nslist pid
    ip link delete dev "$1"
    kill -KILL "${init_of[$1]}"
    wait "${parent_of[$1]}" 2>/dev/null || true
    unset "init_of[$1]"
}

# on MACHINE COMMAND...
on() {
    timeout --kill-after=5 "$patience" \
        nsenter --target "${init_of[$1]}" --mount --net --uts --ipc --pid "${@:2}"
}

# start MACHINE DAEMON [ARG...]: in the background, with its output among the logs.
start() {
    on "$1" setsid --fork "${@:2}" </dev/null >>"$scratch/logs/$1/$2.out" 2>&1
}

# write MACHINE FILE: from standard input. It replaces a symbolic link rather than follow it.
write() {
    on "$1" cp --remove-destination --no-preserve=mode /dev/stdin "$2" < <(cat)
}

# pids MACHINE PROGRAM: the oldest first, as the sandbox numbers them. Some rename themselves.
pids() {
    local pid
    for pid in $(pgrep --ns "${init_of[$1]}" --nslist pid); do
        if [[ /proc/$pid/exe -ef $(command -v "$2") ]]; then echo "$pid"; fi
    done
}

# main_pid MACHINE PROGRAM
main_pid() {
    local all
    all=$(pids "$@")
    [[ -n $all ]] || fail "$2 does not run on $1"
    echo "${all%%$'\n'*}"
}

# stopped MACHINE PROGRAM...
stopped() {
    local program
    for program in "${@:2}"; do
        prints "" pids "$1" "$program" || return
    done
}
