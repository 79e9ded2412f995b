#!/usr/bin/env bash
# Run by with-smbd.sh, with a module that was built for another Samba.
#
#   wrong-samba.sh VERSION_FILE
#
# VERSION_FILE is the version.h that the module was built with.
# SPDX-License-Identifier: GPL-3.0-or-later
set -euo pipefail

built=$(sed -n 's/^#define SAMBA_VERSION_OFFICIAL_STRING "\(.*\)"/\1/p' "$1")
running=$(smbd --version)
message="built for Samba ${built:?}, but smbd is Samba ${running#Version }"

if smbclient "$SMB_SHARE" -p "$SMB_PORT" -U "$SMB_AUTH" -c ls >/dev/null 2>&1; then
    echo "wrong-samba: the share works with a module for Samba $built" >&2
    exit 1
fi
if ! grep -rqF "$message" "$SMB_DIR/log"; then
    tail "$SMB_DIR"/log/*.* >&2
    echo "wrong-samba: the log does not say: $message" >&2
    exit 1
fi
echo "ok: the log says that the module was $message"
