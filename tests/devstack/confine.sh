#!/bin/bash
# In a new mount namespace, run a command with ROOT/etc as /etc.
#
#   confine.sh ROOT sealed|open COMMAND...
#
# If sealed, nothing outside ROOT can be written.
set -euo pipefail
[[ $1 == --inside ]] || exec unshare --mount --propagation=private "$0" --inside "$@"
root=$2 mode=$3
shift 3

mount -n --bind "$root" "$root"
if [[ $mode == sealed ]]; then
    findmnt -rno TARGET | while read -r target; do
        case $target in
            "$root" | /dev | /dev/* | /proc | /proc/* | /sys/* | /run/?*) ;;
            *) mount -n -o remount,bind,ro "$(printf %b "$target")" ;;
        esac
    done
fi
mount -n --bind "$root/etc" /etc
cd "$root"
exec "$@"
