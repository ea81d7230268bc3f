"""The wire in the kernel: its programs, their settings and their shared state."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flowtap import bpf
from flowtap.bpf.libbpf import Attached
from flowtap.edge import layout
from flowtap.edge.errors import EdgeError
from flowtap.edge.tables import Size, Tables

_OBJECT = Path(__file__).with_name("wall.bpf.o")
_INBOUND, _OUTBOUND = "edge_inbound", "edge_outbound"
_FLOWS = "flows_1"
_SHARED = (_FLOWS, "census_1", "projects_1", "tallies_1", "samples_1")


def _array(program: bpf.Object, name: str, kind: Any) -> layout.Array:
    return np.frombuffer(program.map(name).memory(), kind)


class Program:
    """One generation of tables, with the code that reads them."""

    def __init__(self, size: Size, shared: Mapping[str, int], flows: int) -> None:
        records, cells = size.with_room()
        sizes = {"records": records, "cells": cells, _FLOWS: flows}
        self.object = bpf.Object(_OBJECT, shared, **sizes)
        self.prefixes = self.object.map("prefixes")
        self.tables = Tables(
            _array(self.object, "records", layout.RECORD),
            _array(self.object, "cells", "u8"),
            secrets.randbits(64),
        )
        self._settings = _array(self.object, "settings", layout.SETTINGS)
        self.configure({"seed": self.tables.seed, "slots": self.tables.slots})

    def configure(self, settings: Mapping[str, int]) -> None:
        for name, value in settings.items():
            self._settings[name] = value

    def judge(self, frame: bytes, is_outbound: bool = False) -> int:
        """XDP's verdict on a frame, which goes nowhere."""
        return self.object.run(_OUTBOUND if is_outbound else _INBOUND, frame)


class Wire:
    """Between two devices, given by their indexes. Without them it only judges.

    It takes over the flows of a program that is attached there, and leaves that in
    force until the first `swap`.
    """

    def __init__(self, flows: int, outside: int = 0, inside: int = 0) -> None:
        self._devices = {_INBOUND: outside, _OUTBOUND: inside} if outside else {}
        self._settings = {"outside": outside, "inside": inside}
        self.most_flows, self.is_attached = flows, False
        if outside:
            self._adopt(outside, inside)
        else:
            self.program = Program(Size(0, 0), {}, flows)
        first = self.program.object
        self.projects = _array(first, "projects_1", layout.PROJECT)
        self.tallies = _array(first, "tallies_1", layout.TALLY)
        self.samples = _array(first, "samples_1", layout.SAMPLE)

    def _adopt(self, outside: int, inside: int) -> None:
        with bpf.xdp_program(outside) as ours, bpf.xdp_program(inside) as other:
            _check(ours, other)
            held = ours.maps if ours else {}
            # A release with another layout has other names, and shares none.
            shared = {
                n: held[n].descriptor for n in _SHARED if held.keys() >= {*_SHARED}
            }
            if shared:
                self.most_flows = held[_FLOWS].entries
            self.is_attached = bool(ours and other)
            self.program = Program(Size(0, 0), shared, self.most_flows)

    def configure(self, **settings: int) -> None:
        self._settings |= settings
        self.program.configure(settings)

    def prepare(self, size: Size) -> Program:
        shared = {name: self.program.object.map(name).descriptor for name in _SHARED}
        return Program(size, shared, self.most_flows)

    def swap(self, program: Program) -> None:
        program.configure(self._settings)
        for name, device in self._devices.items():
            program.object.attach_xdp(name, device)
        old, self.program, self.is_attached = self.program, program, True
        old.object.close()

    def forget_idle_flows(self) -> None:
        self.program.object.run("edge_sweep")

    def close(self) -> None:
        """What is attached stays in force."""
        self.program.object.close()


def remove(outside: int, inside: int) -> None:
    with bpf.xdp_program(outside) as ours, bpf.xdp_program(inside) as other:
        _check(ours, other)
    bpf.detach_xdp(outside)
    bpf.detach_xdp(inside)


def _check(outside: Attached | None, inside: Attached | None) -> None:
    for found, name, side in (
        (outside, _INBOUND, "outside"),
        (inside, _OUTBOUND, "inside"),
    ):
        if found and found.name != name:
            raise EdgeError(
                f"the {side} device has the XDP program {found.name}. Check that "
                "--outside and --inside are right, or detach it"
            )
