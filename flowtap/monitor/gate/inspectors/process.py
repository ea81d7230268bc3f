"""The process of one inspector for one project. It can only read, compute and answer.

Its arguments are the inspector, and the descriptors of its socket and of the payloads.
Without those it only tries to start.
"""

import contextlib
import ctypes
import errno
import mmap
import resource
import socket
import sys
from pathlib import Path

from flowtap.monitor.gate.errors import GateError
from flowtap.monitor.gate.inspectors import base, messages
from flowtap.monitor.gate.inspectors.messages import Answer, Question

MEMORY_BYTES = 1 << 30

_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_ALL_THREADS = 4
_CALLS = """
    brk clock_gettime clock_nanosleep exit exit_group futex getpid getrandom gettid
    gettimeofday madvise mmap mprotect mremap munmap recvfrom restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn sched_yield sendto time times uname"""


def _confine() -> None:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise GateError("an inspector's process needs libseccomp2") from None
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_REFUSE))
    library.seccomp_attr_set(rules, _ALL_THREADS, 1)
    for name in _CALLS.encode().split():
        number = library.seccomp_syscall_resolve_name(name)
        library.seccomp_rule_add(rules, _ALLOW, number, 0)
    if library.seccomp_load(rules):
        raise GateError("the kernel cannot confine an inspector with seccomp")


class _Reader:
    def __init__(self, inspector: base.Inspector, payloads: memoryview) -> None:
        self._inspector, self._payloads = inspector, payloads
        self._open: dict[int, base.Read | None] = {}

    def answer(self, asked: Question) -> Answer:
        for number in asked.closed:
            self._open.pop(number, None)
        try:
            if asked.ends:
                self._open[asked.connection] = self._inspector.open(asked.ends)
            if not (read := self._open.get(asked.connection)):
                return Answer(wants_more=False)
            reason = read(asked.from_client, self._payloads[asked.start : asked.end])
        except Exception as error:
            return Answer(base.brief(f"{type(error).__name__}: {error}"), True, False)
        return Answer(base.brief(reason) if reason else None)


def main(text: str, *descriptors: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # If the member runs out of memory, the gate must not be the one to go.
    Path("/proc/self/oom_score_adj").write_text("1000")
    inspector = base.spec(text).make()
    if not descriptors:
        _confine()
        return
    link = socket.socket(fileno=int(descriptors[0]))
    payloads = mmap.mmap(int(descriptors[1]), 0, prot=mmap.PROT_READ)
    reader = _Reader(inspector, memoryview(payloads))
    _confine()
    with contextlib.suppress(ConnectionError):
        link.send(messages.encode(Answer()))
        while asked := link.recv(messages.BYTES):
            link.send(messages.encode(reader.answer(messages.question(asked))))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except GateError as error:
        sys.exit(str(error))
