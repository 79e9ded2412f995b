#!/usr/bin/env bash
# Checks `make install`, `make uninstall` and `make deb` in a scratch folder. Run `make` first.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=packaging/tests/harness.sh
source packaging/tests/harness.sh

prefix=$scratch/prefix
expected='bin/tevring 755
include/tevring.h 644
lib/pkgconfig/tevring.pc 644
lib/tevring/libtevent.so.0 644
share/bash-completion/completions/tevring 644
share/doc/tevring/LICENSE-APACHE 644
share/doc/tevring/LICENSE-MIT 644
share/fish/vendor_completions.d/tevring.fish 644
share/man/man1/tevring.1 644
share/zsh/site-functions/_tevring 644'

# As under sudo: root has no cargo, and may have a strict umask.
make_without_cargo() (
    umask 077
    make --silent CARGO=no-such-cargo "$@"
)

# runs_on_dropin COMMAND FOLDER: the command must move an ordinary tevent program to that folder.
runs_on_dropin() {
    prints "a timer fired on $2/libtevent.so.0" "$1" run -- "$scratch/which-library"
}

install_needs_no_cargo_and_puts_each_file_in_place() {
    quietly make_without_cargo install PREFIX="$prefix"
    same "$expected" "$(files_in "$prefix")"
    same 755 "$(find "$prefix" -type d -printf '%m\n' | sort -u)"
}

only_tevring_run_moves_a_program_to_the_dropin() {
    # shellcheck disable=SC2046
    quietly cc -Wall -Wextra -Werror -o "$scratch/which-library" packaging/tests/which-library.c \
        $(pkg-config --cflags --libs tevent)
    runs_on_dropin "$prefix/bin/tevring" "$prefix/lib/tevring"
    ln -s "$prefix/bin/tevring" "$scratch/link"
    runs_on_dropin "$scratch/link" "$prefix/lib/tevring"
    prints 'a timer fired on /' env LD_LIBRARY_PATH="$prefix/lib" "$scratch/which-library"
    [[ $output != *"$prefix"* ]] || fail "the drop-in shadows the system's library"
}

the_c_example_builds_with_pkg_config_and_runs_by_itself() {
    quietly env PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs tevring
    # shellcheck disable=SC2086
    quietly cc -o "$scratch/send_file" crates/tevring-tevent/examples/send_file.c $output
    prints "=> $prefix/lib/tevring/libtevent.so.0" ldd "$scratch/send_file"
    quietly crates/tevring-tevent/tests/send-file.sh "$scratch/send_file" target/samba/refuse-io-uring
}

the_man_page_renders_without_warnings() {
    local page=$prefix/share/man/man1/tevring.1 text
    quietly groff -man -Tascii -ww -z "$page"
    same '' "$output"
    for text in 'TEVRING(1)' 'tevring bench randread' --round-length TEVRING_DROPIN_DIR; do
        prints "$text" groff -man -Tascii -P -cbou "$page"
    done
}

# shellcheck disable=SC2016 # each shell expands its own script
each_shell_loads_its_completions() {
    local shell=(env -i PATH="$PATH" HOME="$scratch/home")
    prints randread "${shell[@]}" bash -c 'source "$0"; COMP_WORDS=(tevring bench ra) COMP_CWORD=2
        _tevring tevring ra bench; echo "${COMPREPLY[@]}"' "$prefix/share/bash-completion/completions/tevring"
    prints randread "${shell[@]}" fish --no-config -c 'source $argv[1]; complete -C "tevring bench ra"' \
        "$prefix/share/fish/vendor_completions.d/tevring.fish"
    # zsh completes only on a terminal; it can still find the function for the command, and parse it.
    prints randread "${shell[@]}" zsh -fc 'fpath=($0 $fpath); autoload compinit; compinit -u -D
        autoload +X $_comps[tevring] && functions $_comps[tevring]' "$prefix/share/zsh/site-functions"
}

uninstall_removes_all_of_ours_and_nothing_else() {
    install -m 644 /dev/null "$prefix/bin/neighbour"
    quietly make_without_cargo uninstall PREFIX="$prefix"
    same 'bin/neighbour 644' "$(files_in "$prefix")"
    same '' "$(find "$prefix" -name '*tevring*')"
    prints 'Nothing of tevring is installed' make_without_cargo uninstall PREFIX="$prefix"
}

destdir_stages_the_files_and_is_written_into_none() {
    local stage="$scratch/a stage" final=$scratch/final
    quietly make_without_cargo install PREFIX="$final" DESTDIR="$stage"
    [[ ! -e $final ]] || fail "files went outside DESTDIR"
    same "$expected" "$(files_in "$stage$final")"
    same '' "$(grep -rlF "$stage" "$stage")"
    prints "libdir=$final/lib/tevring" cat "$stage$final/lib/pkgconfig/tevring.pc"
    quietly make_without_cargo uninstall PREFIX="$final" DESTDIR="$stage"
    same '' "$(files_in "$stage")"
}

the_command_finds_the_dropin_in_each_libdir() {
    local libdir
    for libdir in "$prefix/lib64" "$prefix/lib/$(uname -m)-linux-gnu"; do
        quietly make_without_cargo install PREFIX="$prefix" LIBDIR="$libdir"
        runs_on_dropin "$prefix/bin/tevring" "$libdir/tevring"
        quietly make_without_cargo uninstall PREFIX="$prefix" LIBDIR="$libdir"
    done
}

unusable_folders_are_refused_before_anything_is_written() {
    local install=(make_without_cargo install DESTDIR="$scratch/refused/")
    refuses 'PREFIX must be an absolute path' "${install[@]}" PREFIX=relative
    refuses 'cannot hold spaces' "${install[@]}" PREFIX="$scratch/two words"
    refuses 'would not find the drop-in' "${install[@]}" PREFIX="$prefix" LIBDIR="$prefix/elsewhere"
    [[ ! -e $scratch/refused ]] || fail "something was installed"
}

the_deb_holds_the_same_files() {
    local deb root=$scratch/unpacked
    quietly make deb DEB_DIR="$scratch/deb"
    deb=$(echo "$scratch"/deb/tevring_*.deb)
    dpkg-deb --raw-extract "$deb" "$root"
    same $'control 644\nmd5sums 644' "$(files_in "$root/DEBIAN")"
    same "$(sed 's/tevring\.1 /tevring.1.gz /; s/site-functions/vendor-completions/
        /LICENSE-MIT/a share/doc/tevring/copyright 644' <<<"$expected")" "$(files_in "$root/usr")"
    same root/root "$(dpkg-deb --contents "$deb" | awk '{ print $2 }' | sort -u)"
    prints 'libc6 (>= ' dpkg-deb --field "$deb" Depends
    prints 'libtalloc2 (>= ' dpkg-deb --field "$deb" Depends
    prints 'rustix v' cat "$root/usr/share/doc/tevring/copyright"
    prints 'libdir=/usr/lib/tevring' cat "$root/usr/lib/pkgconfig/tevring.pc"
    runs_on_dropin "$root/usr/bin/tevring" "$root/usr/lib/tevring"
}

the_module_goes_where_smbd_says_or_where_it_is_told() {
    local stage=$scratch/module
    prints 'set VFSDIR' make_without_cargo install PREFIX="$prefix" DESTDIR="$stage"
    refuses 'VFSDIR must be an absolute path' make_without_cargo install DESTDIR="$stage" VFSDIR=vfs
    mkdir "$scratch/bin"
    printf '#!/bin/sh\necho "   MODULESDIR: /opt/samba/modules"\n' >"$scratch/bin/smbd"
    chmod +x "$scratch/bin/smbd"
    PATH=$scratch/bin:$PATH quietly make_without_cargo install DESTDIR="$stage"
    quietly cmp target/vfs/tevring.so "$stage/opt/samba/modules/vfs/tevring.so"
    prints 'GNU GENERAL PUBLIC' cat "$stage/usr/local/share/doc/samba-vfs-tevring/COPYING"
    quietly make_without_cargo uninstall DESTDIR="$stage" VFSDIR=/opt/samba/modules/vfs
    same '' "$(find "$stage/opt" "$stage/usr" -name '*tevring*')"
}

the_modules_deb_is_tied_to_its_samba() {
    local deb root=$scratch/unpacked-module series
    series=$(sed -n 's/^SAMBA_VERSION_M..OR=//p' target/vfs/samba/VERSION | paste -sd .)
    quietly make deb-vfs DEB_DIR="$scratch/deb"
    deb=$(echo "$scratch"/deb/samba-vfs-tevring_*.deb)
    dpkg-deb --extract "$deb" "$root"
    quietly cmp target/vfs/tevring.so "$root/usr/lib/$(cc -print-multiarch)/samba/vfs/tevring.so"
    prints "samba (>= 2:$series), samba (<< 2:" dpkg-deb --field "$deb" Depends
    prints 'libc6 (>= ' dpkg-deb --field "$deb" Depends
    prints GPL-3 cat "$root/usr/share/doc/samba-vfs-tevring/copyright"
}

# The deb comes last: its prefix is /usr, so DESTDIR must be known to work.
check install_needs_no_cargo_and_puts_each_file_in_place \
    only_tevring_run_moves_a_program_to_the_dropin \
    the_c_example_builds_with_pkg_config_and_runs_by_itself \
    the_man_page_renders_without_warnings \
    each_shell_loads_its_completions \
    uninstall_removes_all_of_ours_and_nothing_else \
    destdir_stages_the_files_and_is_written_into_none \
    the_command_finds_the_dropin_in_each_libdir \
    unusable_folders_are_refused_before_anything_is_written \
    the_module_goes_where_smbd_says_or_where_it_is_told \
    the_modules_deb_is_tied_to_its_samba \
    the_deb_holds_the_same_files
