"""The binding to the system's libbpf, version 1."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "libbpf_set_print": (c_void_p, [c_void_p]),
    "bpf_object__open_file": (c_void_p, [c_char_p, c_void_p]),
    "bpf_object__load": (c_int, [c_void_p]),
    "bpf_object__close": (None, [c_void_p]),
    "bpf_object__find_map_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_object__find_program_by_name": (c_void_p, [c_void_p, c_char_p]),
    "bpf_object__next_program": (c_void_p, [c_void_p, c_void_p]),
    "bpf_program__fd": (c_int, [c_void_p]),
    "bpf_program__set_log_buf": (c_int, [c_void_p, c_char_p, c_size_t]),
    "bpf_map__fd": (c_int, [c_void_p]),
    "bpf_map__key_size": (c_uint32, [c_void_p]),
    "bpf_map__value_size": (c_uint32, [c_void_p]),
    "bpf_map__max_entries": (c_uint32, [c_void_p]),
    "bpf_map__set_max_entries": (c_int, [c_void_p, c_uint32]),
    "bpf_map__reuse_fd": (c_int, [c_void_p, c_int]),
    "bpf_map_lookup_elem": (c_int, [c_int, c_char_p, c_char_p]),
    "bpf_map_update_elem": (c_int, [c_int, c_char_p, c_char_p, c_uint64]),
    "bpf_map_delete_elem": (c_int, [c_int, c_char_p]),
    "bpf_map_lookup_batch": (c_int, [c_int, *[c_void_p] * 6]),
    "bpf_map_lookup_and_delete_batch": (c_int, [c_int, *[c_void_p] * 6]),
    "bpf_tc_hook_create": (c_int, [c_char_p]),
    "bpf_tc_attach": (c_int, [c_char_p, c_char_p]),
    "bpf_tc_detach": (c_int, [c_char_p, c_char_p]),
    "bpf_tc_query": (c_int, [c_char_p, c_char_p]),
    "bpf_xdp_attach": (c_int, [c_int, c_int, c_uint32, c_void_p]),
    "bpf_xdp_query_id": (c_int, [c_int, c_int, c_char_p]),
    "bpf_prog_get_fd_by_id": (c_int, [c_uint32]),
    "bpf_map_get_fd_by_id": (c_int, [c_uint32]),
    "bpf_obj_get_info_by_fd": (c_int, [c_int, c_char_p, c_char_p]),
    "bpf_prog_test_run_opts": (c_int, [c_int, c_char_p]),
}
# struct bpf_tc_hook and struct bpf_tc_opts. Each begins with its own size.
_HOOK, _OPTIONS = struct.Struct("NiiI4x"), struct.Struct("NiIIII4x")
# The beginnings of struct bpf_test_run_opts, bpf_prog_info and bpf_map_info.
_RUN = struct.Struct("NPPIIPPIIIiI4x")
_PROGRAM_INFO, _MAP_INFO = struct.Struct("52xIQ16s"), struct.Struct("16xI4x16s")
_MOST_MAPS = 64
_INGRESS, _EGRESS = 1, 2
_REPLACE = _ONLY_IF_NEW = _HANDLE = 1
_LOG_BYTES = 4 << 20
_BATCH = 4096
_NO_FILTER = -errno.EINVAL, -errno.ENOENT


class BpfError(OSError):
    """Says what the kernel refused."""


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError:
        raise BpfError("cannot load libbpf.so.1; install libbpf 1.0 or later") from None
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    # Its warnings include harmless ones, such as that a qdisc exists already.
    library.libbpf_set_print(None)
    return library


def _check(result: int, what: str) -> None:
    if result < 0:
        raise BpfError(f"cannot {what}: {os.strerror(-result)}")


class Map:
    """Keys and values are bytes, laid out as in the program's source."""

    def __init__(self, name: str, handle: int) -> None:
        library = self._library = _library()
        self._name = name
        self.descriptor: int = library.bpf_map__fd(handle)
        self._key_size = library.bpf_map__key_size(handle)
        self._entries = library.bpf_map__max_entries(handle)
        self.value_size: int = library.bpf_map__value_size(handle)
        self._value = ctypes.create_string_buffer(self.value_size)

    def get(self, key: bytes) -> bytes | None:
        lookup = self._library.bpf_map_lookup_elem
        result = lookup(self.descriptor, self._key(key), self._value)
        if result == -errno.ENOENT:
            return None
        _check(result, f"read the map {self._name}")
        return self._value.raw

    def put(self, key: bytes, value: bytes, only_if_new: bool = False) -> bool:
        """False if it had to be new, and was not."""
        if len(value) != self.value_size:
            raise ValueError(f"a value of {self._name} has {self.value_size} bytes")
        result = self._library.bpf_map_update_elem(
            self.descriptor, self._key(key), value, _ONLY_IF_NEW * only_if_new
        )
        if result == -errno.EEXIST:
            return False
        _check(result, f"write to the map {self._name}")
        return True

    def discard(self, key: bytes) -> None:
        result = self._library.bpf_map_delete_elem(self.descriptor, self._key(key))
        if result != -errno.ENOENT:
            _check(result, f"delete from the map {self._name}")

    def items(self, removing: bool = False) -> Iterator[tuple[bytes, bytes]]:
        """All entries. ``removing`` takes them out, and is only for a hash."""
        library, size, width = self._library, self._key_size, self.value_size
        read = library.bpf_map_lookup_batch
        if removing:
            read = library.bpf_map_lookup_and_delete_batch
        keys = ctypes.create_string_buffer(_BATCH * size)
        values = ctypes.create_string_buffer(_BATCH * width)
        place, start, result = ctypes.create_string_buffer(max(size, 8)), None, 0
        while result != -errno.ENOENT:
            count = c_uint32(_BATCH)
            asked = keys, values, ctypes.byref(count), None
            if (result := read(self.descriptor, start, place, *asked)) != -errno.ENOENT:
                _check(result, f"read the map {self._name}")
            start = place
            some = ctypes.string_at(keys, count.value * size)
            theirs = ctypes.string_at(values, count.value * width)
            for at in range(count.value):
                yield (
                    some[at * size : (at + 1) * size],
                    theirs[at * width : (at + 1) * width],
                )

    def memory(self) -> mmap.mmap:
        """All values of an array with ``BPF_F_MMAPABLE``, shared with the kernel."""
        return mmap.mmap(self.descriptor, self._entries * -(-self.value_size // 8) * 8)

    def _key(self, key: bytes) -> bytes:
        if len(key) != self._key_size:
            raise ValueError(f"a key of {self._name} has {self._key_size} bytes")
        return key


class Filter:
    """A program at a device's tc hook. It outlasts the process, but not the device."""

    def __init__(self, program: int, device: int, egress: bool, priority: int) -> None:
        """It takes the place of one with the same priority."""
        library, self._priority = _library(), priority
        self._hook = _HOOK.pack(_HOOK.size, device, _EGRESS if egress else _INGRESS, 0)
        if (result := library.bpf_tc_hook_create(self._hook)) != -errno.EEXIST:
            _check(result, f"add a clsact qdisc to device {device}")
        result = library.bpf_tc_attach(self._hook, self._options(program, _REPLACE))
        _check(result, f"attach a program to device {device}")

    def detach(self) -> None:
        """It may have gone already, with its device."""
        _library().bpf_tc_detach(self._hook, self._options(0, 0))

    def _options(self, program: int, flags: int) -> ctypes.Array[ctypes.c_char]:
        packed = _OPTIONS.pack(
            _OPTIONS.size, program, flags, 0, _HANDLE, self._priority
        )
        return ctypes.create_string_buffer(packed)


class HeldMap(NamedTuple):
    descriptor: int
    entries: int


class Attached(NamedTuple):
    """A program that some process has attached, with its maps by name."""

    name: str
    maps: Mapping[str, HeldMap]


@contextlib.contextmanager
def xdp_program(device: int) -> Iterator[Attached | None]:
    library, found = _library(), ctypes.create_string_buffer(4)
    _check(library.bpf_xdp_query_id(device, 0, found), f"query device {device}")
    with _program_with(struct.unpack("I", found.raw)[0], device) as program:
        yield program


@contextlib.contextmanager
def tc_program(device: int, priority: int) -> Iterator[Attached | None]:
    """The one at the device's ingress."""
    hook = _HOOK.pack(_HOOK.size, device, _INGRESS, 0)
    packed = _OPTIONS.pack(_OPTIONS.size, 0, 0, 0, _HANDLE, priority)
    options = ctypes.create_string_buffer(packed, _OPTIONS.size)
    if (result := _library().bpf_tc_query(hook, options)) not in _NO_FILTER:
        _check(result, f"query device {device}")
    with _program_with(_OPTIONS.unpack(options.raw)[3], device) as program:
        yield program


@contextlib.contextmanager
def _program_with(id: int, device: int) -> Iterator[Attached | None]:
    if not id:
        yield None
        return
    library = _library()
    with contextlib.ExitStack() as undo:

        def opened(descriptor: int) -> int:
            _check(descriptor, f"open device {device}'s program, as CAP_SYS_ADMIN can")
            undo.callback(os.close, descriptor)
            return descriptor

        ids, maps = (c_uint32 * _MOST_MAPS)(), {}
        asked = _MOST_MAPS, ctypes.addressof(ids), b""
        program = opened(library.bpf_prog_get_fd_by_id(id))
        count, _, name = _info(program, _PROGRAM_INFO, *asked)
        for map_id in ids[:count]:
            descriptor = opened(library.bpf_map_get_fd_by_id(map_id))
            entries, label = _info(descriptor, _MAP_INFO, 0, b"")
            maps[label.rstrip(b"\0").decode()] = HeldMap(descriptor, entries)
        yield Attached(name.rstrip(b"\0").decode(), maps)


def _info(descriptor: int, layout: struct.Struct, *asked: Any) -> tuple[Any, ...]:
    info = ctypes.create_string_buffer(layout.pack(*asked), layout.size)
    size = ctypes.create_string_buffer(struct.pack("I", layout.size))
    _check(_library().bpf_obj_get_info_by_fd(descriptor, info, size), "read an object")
    return layout.unpack(info.raw)


def detach_xdp(device: int) -> None:
    _check(_library().bpf_xdp_attach(device, -1, 0, None), f"clear device {device}")


class Object(contextlib.AbstractContextManager["Object"]):
    """The programs and maps of one ``NAME.bpf.o``, loaded into the kernel."""

    def __init__(
        self, path: Path, shared: Mapping[str, int] | None = None, **entries: int
    ) -> None:
        """`entries` gives maps another size than their source does.

        `shared` has the descriptors of maps to use in place of new ones.
        """
        library = _library()
        self._handle = library.bpf_object__open_file(bytes(path), None)
        if not self._handle:
            _check(-ctypes.get_errno(), f"open {path}")
        try:
            for name, count in entries.items():
                result = library.bpf_map__set_max_entries(
                    self._find("map", name), count
                )
                _check(result, f"resize the map {name}")
            for name, descriptor in (shared or {}).items():
                result = library.bpf_map__reuse_fd(self._find("map", name), descriptor)
                _check(result, f"share the map {name}")
            self._load(path)
        except BaseException:
            self.close()
            raise

    def _load(self, path: Path) -> None:
        library, program = _library(), None
        # The verifier writes to it only about a program that it refuses.
        log = ctypes.create_string_buffer(_LOG_BYTES)
        while program := library.bpf_object__next_program(self._handle, program):
            library.bpf_program__set_log_buf(program, log, _LOG_BYTES)
        result = library.bpf_object__load(self._handle)
        if result < 0 and log.value:
            last = log.value.decode(errors="replace").splitlines()[-4:]
            raise BpfError(f"the kernel refuses {path.name}: {'; '.join(last)}")
        if result == -errno.EPERM:
            raise BpfError(f"loading {path.name} needs CAP_BPF and CAP_NET_ADMIN")
        _check(result, f"load {path.name}")

    def _find(self, kind: str, name: str) -> int:
        find = getattr(_library(), f"bpf_object__find_{kind}_by_name")
        if not (handle := find(self._handle, name.encode())):
            raise KeyError(f"there is no {kind} {name}")
        return int(handle)

    def map(self, name: str) -> Map:
        return Map(name, self._find("map", name))

    def attach(
        self, name: str, device: int, egress: bool = False, priority: int = 1
    ) -> Filter:
        """`device` is an interface's index."""
        return Filter(self._program(name), device, egress, priority)

    def attach_xdp(self, name: str, device: int) -> None:
        """It replaces the device's program at one instant, and outlasts the process."""
        result = _library().bpf_xdp_attach(device, self._program(name), 0, None)
        _check(result, f"attach an XDP program to device {device}")

    def run(self, name: str, frame: bytes = b"") -> int:
        """What the program returns. The frame goes nowhere."""
        start = ctypes.cast(c_char_p(frame), c_void_p).value if frame else 0
        packed = _RUN.pack(_RUN.size, start, 0, len(frame), *[0] * 8)
        options = ctypes.create_string_buffer(packed, _RUN.size)
        result = _library().bpf_prog_test_run_opts(self._program(name), options)
        _check(result, f"run {name}")
        return int(_RUN.unpack(options.raw)[-3])

    def _program(self, name: str) -> int:
        return int(_library().bpf_program__fd(self._find("program", name)))

    def close(self) -> None:
        handle, self._handle = self._handle, None
        _library().bpf_object__close(handle)

    def __exit__(self, *_: object) -> None:
        self.close()
