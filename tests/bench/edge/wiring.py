"""Veths for the benchmark, with a fast sender and a receiver that only counts."""

import ctypes
import functools
import socket
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

from flowtap import bpf

_MAC = "02:00:00:00:00:01"
_FRAME = (
    bytes.fromhex(_MAC.replace(":", "")) * 2
    + b"\x08\0"
    + bytes(32)
    + b"\x50\x02"
    + bytes(16)
)
_SOL_PACKET, _QDISC_BYPASS = 263, 20
_AT_ONCE = 1024
_libc = ctypes.CDLL(None, use_errno=True)


def run(*argv, text=None):
    return subprocess.run(
        argv, input=text, text=True, check=True, stdout=subprocess.PIPE
    ).stdout


def link(name):
    """What is sent to ``to-NAME`` arrives at the device whose index this returns."""
    run("ip", "link", "add", f"to-{name}", "up", "type", "veth", "peer", "name", name)
    run("ip", "link", "set", name, "address", _MAC, "up")
    return socket.if_nametoindex(name)


class Sink:
    def __init__(self, stack, name):
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "sink.o")
        include = f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}"
        text = Path(__file__).with_name("sink.c")
        run("clang", "-target", "bpf", "-O2", "-g", include, "-c", text, "-o", path)
        program = stack.enter_context(bpf.Object(path))
        program.attach_xdp("count", link(name))
        program.attach_xdp("hand_on", link(f"{name}-on"))
        self.arrived = np.frombuffer(program.map("arrived").memory(), "u8")


class Frames:
    """They are sent in a circle, so that no turn finds its rules in the CPU's cache."""

    def __init__(self, count):
        self._frames = np.tile(np.frombuffer(_FRAME, "u1"), (count, 1))
        # struct iovec and struct mmsghdr
        self._pieces = np.full((count, 2), len(_FRAME), "u8")
        self._pieces[:, 0] = self._frames.ctypes.data + len(_FRAME) * np.arange(count)
        self._messages = np.zeros((count, 8), "u8")
        self._messages[:, 2] = self._pieces.ctypes.data + 16 * np.arange(count)
        self._messages[:, 3] = 1
        self._next = 0

    def fill(self, heads):
        self._frames[:, 14:38] = heads.view("u1")

    def send(self, name, count):
        """The nanoseconds for each. The receiver runs in this thread's softirqs."""
        sender, began = _sender(name).fileno(), time.perf_counter_ns()
        for _ in range(count // _AT_ONCE):
            first = ctypes.c_void_p(self._messages.ctypes.data + 64 * self._next)
            assert _libc.sendmmsg(sender, first, _AT_ONCE, 0) == _AT_ONCE
            self._next = (self._next + _AT_ONCE) % len(self._frames)
        return (time.perf_counter_ns() - began) / count


@functools.cache
def _sender(name):
    """Closing one takes longer than a turn."""
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sender.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
    sender.bind((f"to-{name}", 0))
    return sender
