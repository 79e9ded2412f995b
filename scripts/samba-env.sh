# shellcheck shell=bash
# Source this to use Samba's programs, whether installed or unpacked by fetch-samba.sh.
# A libtevent that is already on LD_LIBRARY_PATH stays in front.
#
# Sets SAMBA_VFS_DIR, the folder of smbd's VFS modules. Name them by full path in
# smb.conf, because the folder compiled into an unpacked smbd does not exist.

use_samba() {
    local root libraries
    root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/samba/root
    PATH=$PATH:/usr/sbin:/sbin
    libraries=$root/usr/lib/$("${CC:-cc}" -print-multiarch)

    if [[ -d $root ]]; then
        PATH=$root/usr/sbin:$root/usr/bin:$PATH
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$libraries:$libraries/samba
    fi
    if [[ -f $libraries/samba/ldb/tdb.so ]]; then
        export LDB_MODULES_PATH=$libraries/samba/ldb
    fi
    if [[ -d $libraries/samba/vfs ]]; then
        SAMBA_VFS_DIR=$libraries/samba/vfs
    else
        SAMBA_VFS_DIR=$(smbd -b 2>/dev/null | awk '$1 == "MODULESDIR:" { print $2 }' || true)/vfs
    fi
    export SAMBA_VFS_DIR
}

[[ -n ${SAMBA_VFS_DIR:-} ]] || use_samba
