"""The spool, the archive, the outbox, and the files that name a port."""

import json

import psutil
import pytest

from flowtap.monitor.daemon import identity
from flowtap.monitor.daemon.outbox import Outbox
from flowtap.monitor.daemon.registrar import Rejected
from flowtap.monitor.errors import MonitorError
from flowtap.monitor.logs.archive import Archive, Bounds, append_all
from flowtap.monitor.logs.spool import Spool


def read(spool):
    return [line for batch in spool.batches() for line in batch.lines]


def test_a_line_is_read_once_across_renames_and_restarts(tmp_path):
    def spool():
        return Spool(tmp_path / "logs", tmp_path / "positions")

    first = spool()
    with (tmp_path / "logs/eve.log").open("wb", buffering=0) as writer:
        writer.write(b"1\n2")
        assert read(first) == [b"1\n"]
        first.rotate("eve")
        assert read(first) == []
        writer.write(b"\n3\n")  # It has not yet heard of the rename.
    (tmp_path / "logs/eve.log").write_bytes(b"4\n5")
    second = spool()
    assert read(second) == [b"2\n", b"3\n", b"4\n"]
    second.close_all()
    assert read(second) == [b"5"]
    assert not list((tmp_path / "logs").iterdir())


def test_a_batch_that_could_not_be_written_comes_again(tmp_path):
    spool = Spool(tmp_path, tmp_path / "positions")
    (tmp_path / "conn.log").write_bytes(b"1\n")
    (tmp_path / "good").write_bytes(b"0\n")
    with pytest.raises(OSError):
        for batch in spool.batches():
            append_all({tmp_path / "good": batch.lines, tmp_path / "good/bad": [b""]})
    assert (tmp_path / "good").read_bytes() == b"0\n"
    assert read(spool) == [b"1\n"]


def test_a_backlog_gives_up_its_oldest(tmp_path):
    for name in ("b@1", "a@2", "a"):
        (tmp_path / f"{name}.log").write_text(f"{name:9}\n")
    spool = Spool(tmp_path, tmp_path / "positions")
    spool.bound(25)
    assert [line.strip() for line in read(spool)] == [b"a@2", b"a"]


@pytest.mark.parametrize("bounds", [Bounds(100, 500, 9000), Bounds(100, 9000, 500)])
def test_a_busy_project_pushes_out_only_its_own_records(tmp_path, bounds):
    archive = Archive(tmp_path, bounds)
    for project, number in [("quiet", 0), *(("busy", n) for n in range(300))]:
        lines = {archive.path(project, "conn"): [b"%09d\n" % number]}
        append_all(lines)
        archive.written(lines)
    assert archive.path("quiet", "conn").read_bytes() == b"000000000\n"
    busy = b"".join(path.read_bytes() for path in tmp_path.glob("projects/busy/*"))
    assert 300 < len(busy) <= 550
    assert sorted(map(int, busy.split())) == list(range(300 - len(busy) // 10, 300))


def test_a_projects_id_is_never_a_path(tmp_path):
    archive = Archive(tmp_path, Bounds(1, 1, 1))
    for name in ("..", "../operator"):
        assert archive.path(name, "conn").resolve().parents[1] == tmp_path / "projects"


def alert(port, number=0, rule="r"):
    return {"port_id": port, "rule": rule, "src_port": number, "ts": number, "vlan": 1}


def opened(directory):
    outbox = Outbox(directory / "alerts")
    outbox.open()
    return outbox


def test_a_flood_of_alerts_keeps_its_count_and_delays_no_other_port(tmp_path):
    flood = (alert("loud", n) for n in range(1000))
    opened(tmp_path).add([*flood, alert("quiet")])
    outbox, posts = opened(tmp_path), []
    while outbox.send(posts.append):
        pass
    assert "quiet" in {each["port_id"] for each in posts[0]}
    counts = [each["count"] for post in posts for each in post]
    assert sum(counts) == 1001 and len(counts) < 250
    assert opened(tmp_path).is_empty()


def test_the_outbox_writes_in_proportion_to_its_alerts(tmp_path):
    def written():
        return psutil.Process().io_counters().write_chars

    before, outbox, posts = written(), opened(tmp_path), []
    for n in range(10_000):
        outbox.add([alert(f"port-{n % 100}", n)])
    assert outbox.send(posts.extend)
    outbox = opened(tmp_path)
    while outbox.send(posts.extend):
        pass
    assert sorted(each["src_port"] for each in posts) == list(range(10_000))
    assert written() - before < 10_000 * 500
    assert (tmp_path / "alerts").stat().st_size < 100_000


def test_the_outbox_opens_as_format_1_or_a_crash_left_it(tmp_path):
    waiting = [{"port_id": port, "rule": "r", "count": 2} for port in "ab"]
    for tail in ("", '\n[{"port_id": "c", "cou'):
        (tmp_path / "alerts").write_text(json.dumps(waiting) + tail)
        opened(tmp_path).add([{"port_id": "b", "rule": "r"}])
        opened(tmp_path).send((posts := []).extend)
        assert posts == [waiting[0], {**waiting[1], "count": 3}]


def test_an_alert_survives_an_outage_and_a_neighbour_that_is_refused(tmp_path):
    outbox, taken = opened(tmp_path), []
    outbox.add([alert("p", rule="bad"), alert("p", rule="good")])

    def away(_):
        raise OSError

    def choosy(alerts):
        if any(each["rule"] == "bad" for each in alerts):
            raise Rejected
        taken.extend(alerts)

    with pytest.raises(OSError):
        outbox.send(away)
    outbox.send(choosy)
    assert [each["rule"] for each in taken] == ["good"] and outbox.is_empty()


LINKS = {
    "links": [
        {"ethernet_mac_address": "fa:16:3e:00:00:01", "vif_id": "first"},
        {"ethernet_mac_address": "FA:16:3E:00:00:02", "vif_id": "second"},
    ]
}


@pytest.mark.parametrize("data", [LINKS, {"ds": {"network_json": LINKS}}])
def test_the_port_is_found_by_its_mac_address(tmp_path, data):
    (tmp_path / "data").write_text(json.dumps(data), encoding="utf-8-sig")
    (tmp_path / "broken").write_text("{")
    files = [str(tmp_path / name) for name in ("absent", "broken", "data")]
    assert identity.find_port("fa:16:3e:00:00:02", files, "port_id") == "second"
    said = r"No such file.*not JSON.*no ports have it.*set \[member\] port_id"
    with pytest.raises(MonitorError, match=said):
        identity.find_port("fa:16:3e:00:00:03", files, "port_id")
