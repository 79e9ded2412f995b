# shellcheck shell=bash
# Source this to unpack Debian packages into a folder, without installing them.
# With package lists of its own, apt works for any user and leaves the system's alone.

# start_private_apt FOLDER: fetches the package lists. FOLDER, an absolute path, is emptied first.
start_private_apt() {
    apt_folder=$1
    rm -rf "$apt_folder"
    mkdir -p "$apt_folder"/{lists/partial,cache/archives/partial}
    cat >"$apt_folder/apt.conf" <<CONF
Dir::State::Lists "$apt_folder/lists";
Dir::Cache "$apt_folder/cache";
APT::Sandbox::User "$(id -un)";
APT::Install-Recommends "false";
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    private_apt apt-get update
}

# private_apt apt-get|apt-cache ARGUMENT...
private_apt() {
    LC_ALL=C "$1" -qq --config-file "$apt_folder/apt.conf" "${@:2}"
}

# Prints on one line what installing these packages would add to this machine.
packages_lacking() {
    private_apt apt-get --simulate install "$@" | awk '$1 == "Inst" { print $2 }' | xargs
}

# unpack_packages DESTINATION PACKAGE...
unpack_packages() {
    local archive
    (cd "$apt_folder" && private_apt apt-get download "${@:2}") || return
    for archive in "$apt_folder"/*.deb; do
        dpkg-deb --extract "$archive" "$1" && rm "$archive" || return
    done
}

# use_only_suites TYPE SUFFIX...: replaces the lists with those of the distribution's own suite, given
# a suffix such as '' or -backports, and sets $codename to its name. TYPE is deb or deb-src.
use_only_suites() {
    local uri suffix
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016
    read -r uri < <(private_apt apt-get indextargets --format '$(REPO_URI)' "Release: $codename") || return
    for suffix in "${@:2}"; do
        echo "$1 $uri $codename$suffix main"
    done >"$apt_folder/sources.list"
    cat >>"$apt_folder/apt.conf" <<CONF
Dir::Etc::SourceList "$apt_folder/sources.list";
Dir::Etc::SourceParts "-";
CONF
    private_apt apt-get update
}
