#!/bin/bash
# Stands for a program that would install, start or reach something: notes the call.
name=${0##*/}
if [[ $name == sudo ]]; then
    case $1 in
        chown | cp | grep | install | ip6tables | iptables | mkdir | mv | rm | rmdir | sed | tee | systemctl)
            exec "$@"
            ;;
    esac
fi
echo "$name $*" >>"$DEST/calls"
case "$name $*" in
    "openstack "*" show missing "*) exit 1 ;;
    "openstack "*" show "*) echo "id-of-$5" ;;
    "lsb_release -i -s") echo Debian ;;
    "lsb_release -c -s") echo bookworm ;;
    "lsb_release -r -s") echo 12 ;;
esac
