"""Load BPF programs, and attach them to devices.

A program's source is ``NAME.bpf.c``, beside the module that uses it. Its object,
``NAME.bpf.o``, is committed and shipped, so that no install needs a compiler.
``tools/build-bpf`` makes the objects, and ``tools/lint`` fails if one is out of date.
"""

from flowtap.bpf.libbpf import (
    BpfError,
    Filter,
    Map,
    Object,
    detach_xdp,
    tc_program,
    xdp_program,
)

__all__ = [
    "BpfError",
    "Filter",
    "Map",
    "Object",
    "detach_xdp",
    "tc_program",
    "xdp_program",
]
