"""A small guest: the distribution's kernel, and BusyBox in its initramfs.

It asks DHCP for an address on each interface, also on one that is attached later, and
obeys the power button.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from flowtap.lab import layout
from flowtap.lab.errors import LabError
from flowtap.lab.host import check

NAME = "busybox"

# Where tools/unpack-kernel puts it.
_KERNEL = layout.CACHE / "kernel"
# An emulated e1000 hands over whole checksums, as the userspace switch needs.
_MODULES = ("e1000", "button", "evdev")
_COMMAND_LINE = (
    "root=/dev/vda console=ttyS0 quiet mitigations=off cryptomgr.notests"
    " systemd.journald.forward_to_console=1"
)
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
for input in /sys/class/input/event*; do
    grep -q Power $input/device/name || continue
    (head -c 24 /dev/input/${input##*/} >/dev/null; poweroff -f) &
done
while sleep 1; do
    for device in /sys/class/net/eth*; do
        [ "$(cat $device/flags)" = 0x1002 ] || continue
        ip link set ${device##*/} up
        udhcpc -i ${device##*/} -s /lease -f -q -T 1 -A 1 &
    done
done
"""
_LEASE = """#!/bin/sh
[ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"
"""


def check_kernel() -> None:
    if not _KERNEL.exists():
        raise LabError("Nova's guests have no kernel; run 'sudo tools/nova --prepare'")


def upload_small(glance: Any) -> None:
    (kernel,) = _KERNEL.glob("boot/vmlinuz-*")
    initramfs = _initramfs(kernel.name.removeprefix("vmlinuz-"))
    upload(glance, NAME, bytes(1 << 20), "raw", kernel.read_bytes(), initramfs)


def upload(
    glance: Any, name: str, disk: Any, form: str, kernel: bytes, initramfs: bytes
) -> str:
    """``glance`` is openstacksdk's proxy. Return the image's id."""

    def create(name: str, data: Any, form: str, box: str, **properties: str) -> str:
        properties |= {"disk_format": form, "container_format": box}
        made = glance.create_image(
            name, data=data, visibility="public", allow_duplicates=True, **properties
        )
        return str(made.id)

    return create(
        name,
        disk,
        form,
        "bare",
        kernel_id=create(f"{name}-kernel", kernel, "aki", "aki"),
        ramdisk_id=create(f"{name}-initramfs", initramfs, "ari", "ari"),
        hw_vif_model="e1000",
        os_command_line=_COMMAND_LINE,
    )


def _initramfs(version: str) -> bytes:
    with tempfile.TemporaryDirectory() as work:
        root = Path(work, "root")
        for name in ("bin", "dev", "modules", "proc", "sys"):
            (root / name).mkdir(parents=True)
        for name, text in (("init", _INIT), ("lease", _LEASE)):
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        shutil.copy(str(shutil.which("busybox")), root / "bin")
        libraries = "ldd bin/busybox | grep -o '/[^ ]*' | xargs -r cp -L --parents -t ."
        check(["sh", "-c", libraries], cwd=root)
        listing = [
            "modprobe",
            "-d",
            str(_KERNEL),
            "-S",
            version,
            "--show-depends",
            "-a",
        ]
        lines = (line.split() for line in check([*listing, *_MODULES]).splitlines())
        paths = dict.fromkeys(words[1] for words in lines if words[0] == "insmod")
        for number, path in enumerate(paths):
            shutil.copy(path, root / "modules" / f"{number:02}-{Path(path).name}")
        check(["sh", "-ec", "find . | cpio --quiet -o -H newc >../cpio"], cwd=root)
        return Path(work, "cpio").read_bytes()
