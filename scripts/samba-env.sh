# shellcheck shell=bash
# Source this to use Samba's programs, whether installed or unpacked by fetch-samba.sh.
# A libtevent that is already on LD_LIBRARY_PATH stays in front.
#
# Sets SAMBA_VFS_DIR to the folder of smbd's VFS modules, and SAMBA_PRELOAD to
# what "preload modules" in smb.conf must say for smbd to find them.
# With SAMBA_RELEASE=backports, the programs are those of `fetch-samba.sh backports`.

samba_home=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/samba

use_samba() {
    local root libraries
    root=$samba_home/${SAMBA_RELEASE:+$SAMBA_RELEASE/}root
    libraries=$root/usr/lib/$("${CC:-cc}" -print-multiarch)
    PATH=$PATH:/usr/sbin:/sbin

    if [[ -d $root ]]; then
        PATH=$root/usr/sbin:$root/usr/bin:$PATH
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$libraries:$libraries/samba
    fi
    if [[ -f $libraries/samba/ldb/tdb.so ]]; then
        export LDB_MODULES_PATH=$libraries/samba/ldb
    fi
    if [[ -f $libraries/samba/vfs/acl_xattr.so ]]; then
        SAMBA_MODULES_DIR=$libraries/samba
        SAMBA_PRELOAD=$samba_home/relocate.so
    else
        SAMBA_MODULES_DIR=$(smbd -b 2>/dev/null | awk '$1 == "MODULESDIR:" { print $2 }' || true)
        SAMBA_PRELOAD=
    fi
    export SAMBA_MODULES_DIR SAMBA_PRELOAD SAMBA_VFS_DIR=$SAMBA_MODULES_DIR/vfs
}

# add_vfs_module FILE FOLDER: has smbd find FILE as well, through links in the new FOLDER. smbd takes
# no path for a module. Both must be absolute.
add_vfs_module() {
    cp --recursive --symbolic-link "$SAMBA_MODULES_DIR" "$2"
    cp --remove-destination "$1" "$2/vfs"
    export SAMBA_MODULES_DIR=$2 SAMBA_PRELOAD=$samba_home/relocate.so
}

[[ -n ${SAMBA_VFS_DIR:-} ]] || use_samba
