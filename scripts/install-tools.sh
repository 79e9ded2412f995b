#!/usr/bin/env bash
# Installs what a make target needs and this machine lacks. Rust itself
# is a prerequisite; the rest comes from rustup, crates.io and Debian's packages,
# none of which enables a service.
#
#   install-tools.sh [build|vfs|test|compatibility|bench|old-kernel]
set -euo pipefail

missing_packages=()
missing_components=()

fail() {
    echo "install-tools: $*" >&2
    exit 1
}

succeeds() {
    "$@" >/dev/null 2>&1
}

has_header() {
    echo "#include <$1>" | "${CC:-cc}" -E -
}

# need_package PACKAGE CHECK...: the Debian package is wanted if CHECK fails.
need_package() {
    succeeds "${@:2}" || missing_packages+=("$1")
}

# need_component COMPONENT CHECK...: the same for a rustup component.
need_component() {
    succeeds "${@:2}" || missing_components+=("$1")
}

install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    succeeds command -v apt-get || fail "there is no apt-get here; please install: $*"
    if ((EUID != 0)); then
        succeeds command -v sudo || fail "there is no sudo here; as root, run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing Debian packages: $*"
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "$@"
}

install_components() {
    succeeds command -v rustup || fail "there is no rustup here; please install: $*"
    echo "Installing Rust components: $*"
    rustup component add "$@"
}

# Debian does not package it. Unoptimised, it builds in minutes and checks in seconds.
install_semver_checks() {
    # shellcheck source=scripts/compatibility/tool.sh
    source "$(dirname "$0")/compatibility/tool.sh"
    succeeds "$semver_checks" --version && return
    echo "Building cargo-semver-checks $semver_checks_version in $semver_checks_root"
    CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 \
        cargo install --quiet --locked --force --root "$semver_checks_root" \
        "cargo-semver-checks@$semver_checks_version"
}

# Installing Debian's package would enable its service, so it is only unpacked.
unpack_nginx() {
    local root home
    root=$(cd "$(dirname "$0")/.." && pwd)
    home=$root/target/peers/nginx
    succeeds "$home/usr/sbin/nginx" -v && return
    succeeds command -v apt-get || fail "there is no apt-get here; please provide $home/usr/sbin/nginx"
    echo "Unpacking under target/peers, not installing: nginx"
    # shellcheck source=scripts/private-apt.sh
    source "$root/scripts/private-apt.sh"
    start_private_apt "$home/download" || fail "cannot fetch the package lists"
    unpack_packages "$home" nginx || fail "cannot download nginx"
    rm -rf "$home/download"
    "$home/usr/sbin/nginx" -v || fail "nginx does not run; install the libraries that it names"
}

succeeds cargo --version || fail "cargo is missing; install Rust from https://rustup.rs"

need_package build-essential cc --version
need_package libtalloc-dev has_header talloc.h
case ${1:-test} in
build) ;;
vfs)
    # What Samba's configure insists on.
    need_package bison bison --version
    need_package flex flex --version
    need_package libacl1-dev has_header sys/acl.h
    need_package libgnutls28-dev has_header gnutls/gnutls.h
    need_package libkrb5-dev has_header krb5.h
    need_package libparse-yapp-perl perl -MParse::Yapp::Driver -e 1
    need_package pkg-config pkg-config --version
    need_package python3 python3 --version
    need_package xz-utils xz --version
    need_package zlib1g-dev has_header zlib.h
    ;;
test)
    need_package attr getfattr --version
    need_package curl curl --version
    need_package dpkg dpkg-deb --version
    need_package dpkg-dev dpkg-shlibdeps --version
    need_package fish fish --version
    need_package git git --version
    need_package groff-base groff --version
    need_package jq jq --version
    need_package libev-dev has_header ev.h
    need_package libevent-dev has_header event2/event.h
    need_package libtevent-dev has_header tevent.h
    need_package libuv1-dev has_header uv.h
    need_package openssl openssl version
    need_package pkg-config pkg-config --version
    need_package procps ps --version
    need_package shellcheck shellcheck --version
    need_package socat socat -V
    need_package valgrind valgrind --version
    need_package wrk command -v wrk
    need_package zsh zsh --version
    need_component rustfmt cargo fmt --version
    need_component clippy cargo clippy --version
    ;;
compatibility)
    install_semver_checks
    ;;
bench)
    need_package fio fio --version
    unpack_nginx
    ;;
old-kernel)
    need_package e2fsprogs env PATH="$PATH:/usr/sbin:/sbin" mke2fs -V
    ;;
*) fail "unknown purpose '$1'; choose build, vfs, test, compatibility, bench or old-kernel" ;;
esac

if ((${#missing_packages[@]} > 0)); then
    install_packages "${missing_packages[@]}"
fi
if ((${#missing_components[@]} > 0)); then
    install_components "${missing_components[@]}"
fi
