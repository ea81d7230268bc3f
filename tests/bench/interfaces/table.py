"""Sample a table of calls in turns, each beside its peer, and make figures of them."""

import dataclasses
import functools
import os
import pathlib
import re
import select
import tempfile
import time
from collections.abc import Callable

import psutil

from tests.bench.figures import LINEAR, SAME, Figure, interleave

#: Where the baseline only loads the libraries, or only fetches the input.
BESIDE_A_FLOOR = 2
_SHORTEST_SAMPLE_SECONDS = 0.05
_SERVERS = ("neutron-api", "horizon", "keystone", "mariadb")


@dataclasses.dataclass(frozen=True)
class Call:
    """``run`` takes a project, and fails unless it has done the job.

    If it starts a process, it returns that one's peak of memory in MiB.
    """

    name: str
    run: Callable = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Row:
    ours: Call
    peer: Call
    #: The most that it may cost in the large project, for each 1 in the usual one.
    #: With None, it runs only in the large one.
    growth: float | None = LINEAR
    most: float = SAME
    #: Then the two are compared in the usual project.
    peer_is_slow: bool = False


def figures(rows, projects, rounds, clock, warm_up):
    usual, large = projects
    variants, pairs = {}, []
    for row in rows:
        at, where = (usual, " (usual)") if row.peer_is_slow else (large, "")
        ours = row.ours.name
        pairs.append(
            (ours + where, (row.ours, at), row.peer.name, (row.peer, at), row.most)
        )
        if row.growth:
            tenth = "in the usual project", (row.ours, usual)
            pairs.append((ours, (row.ours, large), *tenth, row.growth))
    for _, ours, _, theirs, _ in pairs:
        for each in (ours, theirs):
            variants[each] = functools.partial(_sample, *each, clock)
    for call in {call for call, _ in variants} if warm_up else ():
        call.run(usual)
    found = interleave(variants, rounds)
    for name, ours, against, theirs, most in pairs:
        for unit, of in found.items():
            yield Figure(name, unit, of[ours], against, of[theirs], most=most)


def _sample(call, project, clock):
    began, enough = clock(), time.monotonic() + _SHORTEST_SAMPLE_SECONDS
    peaks = [call.run(project)]
    while time.monotonic() < enough and not peaks[0]:
        peaks.append(call.run(project))
    took = {"ms": 1000 * (clock() - began) / len(peaks)}
    return took | {"MiB": peaks[0]} if peaks[0] else took


def processor_clock(lab):
    """The time of this process, its ended children, and the lab's API servers."""
    tops = [psutil.Process(lab.service(name).pid) for name in _SERVERS]
    pids = [each.pid for top in tops for each in (top, *top.children(recursive=True))]
    # These are the ids that clock_getcpuclockid(3) gives.
    clocks = [time.CLOCK_PROCESS_CPUTIME_ID, *(~pid << 3 | 2 for pid in pids)]
    return lambda: sum(map(time.clock_gettime, clocks)) + sum(os.times()[2:4])


def peak(pid):
    """In MiB. That of wait4(2) would be this process's, which the child began as."""
    found = re.search(
        r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text()
    )
    return int(found[1]) / 1024 if found else 0


def command(project, argv, lines=0):
    """Run it as the project's user. It must succeed, and print at least so much."""
    with tempfile.TemporaryFile() as output:
        streams = {"stdout": output, "stderr": output}
        with project.tenant.lab.popen(argv, project.user, **streams) as process:
            ended, most = os.pidfd_open(process.pid), 0
            while not select.select([ended], [], [], 0.01)[0]:
                most = max(most, peak(process.pid))
            os.close(ended)
        output.seek(0)
        said = output.read()
    assert not process.returncode and said.count(b"\n") >= lines, (argv, said[-2000:])
    return most
