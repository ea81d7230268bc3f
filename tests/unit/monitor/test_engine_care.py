"""Hangs, restarts, load, fragments' ids and limits."""

import os
import struct
from pathlib import Path

import pytest

from flowtap.monitor.errors import MonitorError
from flowtap.monitor.host.cgroup import Cgroup
from flowtap.monitor.host.fragment_ids import FragmentIds
from flowtap.monitor.host.load import LoadMeter, Totals, Usage, cpu_share
from flowtap.monitor.host.steering import Counts
from flowtap.monitor.host.watchdog import Backoff, Watchdog


@pytest.mark.parametrize(
    "beat, taken, delivered, cpu, hung_after",
    [
        (1, 0, 0, 0, None),
        (1, 1, 9, 1, None),
        (0, 0, 0, 0, 11),
        (1, 0, 1, 0, 11),
        (0, 0, 1, 1, 61),
    ],
)
def test_a_hang_is_told_from_rest_and_from_work(
    beat, taken, delivered, cpu, hung_after
):
    """The first three are what each count gains in a second."""
    watchdog = Watchdog(10, 0)

    def hung(now):
        watchdog.observe(now, now * beat, now * taken, now * delivered)
        return watchdog.is_hung(now, cpu)

    assert next(filter(hung, range(100)), None) == hung_after


def test_restarts_slow_down_until_one_lasts():
    backoff = Backoff()
    pauses = [backoff.after(seconds) for seconds in [1] * 9 + [100, 1]]
    assert pauses == [0, 0.5, 1, 2, 4, 8, 16, 30, 30, 0, 0.5]


@pytest.mark.parametrize(
    "threads, cores, share",
    [({1: 2}, 8, 1), ({1: 0.5, 2: 0.5}, 0.5, 1), ({1: 0.5, 2: 0.1}, 8, 0.25)],
)
def test_one_busy_thread_saturates_an_engine(threads, cores, share):
    assert cpu_share(Usage(0, {}), Usage(2, threads), cores) == share


def test_drops_stay_steady_though_the_engine_counts_in_lumps():
    def totals(second, engine, run=1):
        return Totals(second, Counts(1000 * second, 0, {}), 0, 0, engine, run)

    meter = LoadMeter(totals(0, (0, 0)))
    steps = [((100, 75), 1), ((100, 75), 1), ((3000, 2250), 1), (None, 1), ((9, 0), 2)]
    rates = [meter.rates(totals(n, *step), ()) for n, step in enumerate(steps, 1)]
    assert [each["drops_per_second"] for each in rates] == [750, 750, 750, 1000, 0]


def test_an_engine_too_busy_to_count_is_known_to_drop():
    def totals(second):
        return Totals(second, Counts(1000 * second, 0, {}), 0, 0, (0, 0), 1)

    meter = LoadMeter(totals(0), buffer_frames=400)
    drops = [meter.rates(totals(n), ())["drops_per_second"] for n in (1, 2, 4)]
    assert drops == [0, 800, 900]


def test_what_such_an_engine_hands_on_is_not_dropped():
    def totals(second):
        offered = Counts(1000 * second, 0, {})
        return Totals(second, offered, 0, 0, (0, 0), 1, handed_on=250 * second)

    meter = LoadMeter(totals(0), buffer_frames=2000)
    drops = [meter.rates(totals(n), ())["drops_per_second"] for n in (2, 4, 9)]
    assert drops == [0, 750, 750]


def fragment(tag, id, guest_tag=b""):
    ip = struct.pack("!BxHHHBBH8s", 0x45, 28, id, 0x2000, 64, 17, 0, bytes(range(8)))
    checksum = 0xFFFF - sum(struct.unpack("!10H", ip)) % 0xFFFF
    ip = ip[:10] + checksum.to_bytes(2) + ip[12:]
    tags = struct.pack("!HH", 0x8100, tag) + guest_tag
    return bytearray(bytes(12) + tags + b"\x08\x00" + ip + bytes(8))


@pytest.mark.parametrize("guest_tag", [b"", b"\x88\xa8\x00\x09"])
def test_no_two_tags_share_a_fragments_id(guest_tag):
    ids, given = FragmentIds(), {}
    for now in (100, 130, 160, 190):
        for tag, id in ((tag, id) for id in range(50) for tag in (1, 2, 3)):
            frame = fragment(tag, id, guest_tag)
            assert ids.separate(frame, now)
            header = struct.unpack("!10H", frame[-28:-8])
            assert sum(header) % 0xFFFF == 0
            assert given.setdefault((tag, id), header[2]) == header[2]
    assert len(set(given.values())) == 150


@pytest.fixture
def unified(tmp_path, monkeypatch):
    """Files laid out as cgroup version 2 has them, with the daemon in ``service``."""
    mkdir = Path.mkdir

    def with_files(path):
        mkdir(path)
        for name in ("procs", "subtree_control", "controllers"):
            (path / f"cgroup.{name}").touch()
        for name in ("cpu.max", "memory.max"):
            (path / name).touch()

    monkeypatch.setattr(Path, "mkdir", with_files)
    (tmp_path / "service").mkdir()
    (tmp_path / "cgroup").write_text("0::/service\n")
    mount = f"1 0 0:1 / {tmp_path} rw shared:1 - cgroup2 cgroup2 rw\n"
    (tmp_path / "mountinfo").write_text(mount)
    return tmp_path


def test_limits_in_cgroup_version_2(unified):
    (unified / "service/cgroup.controllers").write_text("cpu memory\n")
    (group,) = Cgroup("engine", 0.5, 2**30, unified).directories
    assert group == unified / "service/engine"
    assert (group / "cpu.max").read_text() == "25000 50000"
    assert (group / "memory.max").read_text() == str(2**30)


def test_the_keeper_leaves_the_group_that_hands_out_controllers(unified):
    (unified / "service/cgroup.controllers").write_text("cpu\n")
    (unified / "service/cgroup.procs").write_text(f"{os.getppid()}\n")
    Cgroup("engine", 0.5, None, unified)
    (moved,) = (unified / "service").glob("*-daemon/cgroup.procs")
    assert moved.read_text().startswith(str(os.getppid()))


def test_a_second_programs_group_lies_beside_the_first(unified):
    (unified / "service/cgroup.controllers").write_text("cpu\n")
    Cgroup("engine", 0.5, None, unified)
    (leaf,) = (unified / "service").glob("*-daemon")
    (unified / "cgroup").write_text(f"0::/service/{leaf.name}\n")
    assert Cgroup("gate", 0.5, None, unified).directories == [unified / "service/gate"]


def test_a_controller_that_is_not_delegated_is_an_error(unified):
    (unified / "service/cgroup.controllers").write_text("memory\n")
    with pytest.raises(MonitorError, match=r"'cpu' is not available.*Delegate=yes"):
        Cgroup("engine", 0.5, 2**30, unified)
