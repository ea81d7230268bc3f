"""``ftc serve`` relieves a real Zeek that drops packets, for two projects at once."""

import contextlib
import threading
import time

import pytest

from flowtap.lab import monitor as daemons
from tests.harness import frames
from tests.harness.monitors import Monitor
from tests.harness.waiting import eventually, holds
from tests.unit.ftc.samples import POLICIES

pytestmark = [pytest.mark.slow, pytest.mark.zeek]

CPU_LIMIT = 0.1

# Each packet is a line of the log, and the test counts lost packets by those lines and
# not by the reports. The limited Zeek also does some work for each, so that a rate
# which a busy machine can carry is too much for it.
SCRIPT = """
module Count;
export {
    redef enum Log::ID += { LOG };
    type Info: record { id: conn_id &log; uid: string &log; payload: string &log; };
}
redef udp_content_deliver_all_orig = T;
event zeek_init() { Log::create_stream(LOG, [$columns=Info, $path="packets"]); }
event udp_contents(u: connection, is_orig: bool, contents: string) {
    local work = 0;
    while ( work < WORK ) ++work;
    Log::write(LOG, Info($id=u$id, $uid=u$uid, $payload=contents));
}
"""


class Traffic(contextlib.AbstractContextManager):
    """Numbered packets from each source, at a rate that the test can change."""

    def __init__(self, pairs):
        self.rate, self.count, self._stop = 5, 0, threading.Event()
        self._heads = [
            (source, frames.udp(source, peer, sport=port, size=12)[:40] + bytes(2))
            for port in range(40000, 40050)
            for source, peer in pairs
        ]
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        due = time.monotonic()
        while not self._stop.wait(due - time.monotonic()):
            source, head = self._heads[self.count % len(self._heads)]
            source.send(head + b"%012d" % self.count)
            self.count += 1
            due = max(due + 1 / self.rate, time.monotonic() - 0.2)


def test_drops_end_and_the_placement_holds_still(lab, admin, demo, other, workers):
    projects, pairs = (demo, other), []
    network = admin.network()
    near, far = admin.vms(near=(network, 1), far=(network, 2))
    for project in projects:
        network = project.network(ipv6=False)
        pairs.append(project.vms(web=(network, 1), peer=(network, 1)))
        project.watched(pairs[-1][0])
    monitor = Monitor(admin, mode="passive", name="ids", shared=True)

    def start(guest, work, **options):
        script = lab.files.root / f"count-{work}.zeek"
        script.write_text(SCRIPT.replace("WORK", str(work)))
        options |= {"report_interval": 2, "buffer_mb": 1, "hang_timeout": 120}
        return daemons.start(
            lab,
            guest.vm,
            monitor.monitor_id,
            wait=False,
            zeek_scripts=[script],
            **options,
        )

    with contextlib.ExitStack() as undo:
        undo.callback(monitor.close)
        limited, free = zeeks = (
            start(near, 1000, cpu_limit=CPU_LIMIT),
            start(far, 0, weight=8),
        )
        for zeek in zeeks:
            undo.callback(zeek.remove)
        for zeek in zeeks:
            assert holds(lambda zeek=zeek: zeek.engine_pid, 400), (
                zeek.output.read_text()
            )

        workers.start()
        text = (POLICIES / "shared-ids.dl").read_text()
        for project in projects:
            policy = project.client.create_policy(name="ids", text=text)
            undo.callback(project.client.delete_policy, policy)
            project.client.wait_for_policy(policy, 120)
        workers.kill()

        def load(zeek):
            return admin.client.get_member(monitor.monitor_id, zeek.member_id).load

        def placement():
            contracts = admin.client.flowtaps(monitor_id=monitor.monitor_id)
            return {(c.id, c.revision_number, c.member_id) for c in contracts}

        def logged(zeek):
            records = (zeek.records(p.project_id, "packets") for p in projects)
            return [int(line["payload"]) for lines in records for line in lines]

        def loss(seconds):
            """The share of the next packets that no Zeek logs. None is logged twice."""
            first = traffic.count
            time.sleep(seconds)
            last = traffic.count
            assert holds(lambda: max(logged(limited) + logged(free)) > last, pause=2)
            time.sleep(5)
            seen = [n for zeek in zeeks for n in logged(zeek) if first <= n < last]
            assert len(seen) == len(set(seen))
            return 1 - len(seen) / (last - first)

        # Whatever this machine's speed, aim at 1.5 times what the limit allows.
        # One project sends a fifth of it, which leaves room for a slower moment.
        traffic = undo.enter_context(Traffic([*[pairs[0]] * 4, pairs[1]]))
        traffic.rate = 50
        while (now := _after(6, load, limited))["cpu"] < 0.6:
            traffic.rate *= 1.5
        traffic.rate = 1.5 * now["packets_per_second"] / now["cpu"]
        while not holds(lambda: load(limited)["drops_per_second"] > 5, 60, pause=2):
            traffic.rate *= 1.2
        before = loss(10)
        assert before > 0.05
        assert not logged(free)

        workers.start(2)
        began = time.monotonic()

        def relieved():
            assert any(member for *_, member in placement())
            assert load(limited)["drops_per_second"] == 0
            took, settled = time.monotonic() - began, placement()
            time.sleep(30)
            assert placement() == settled
            return took, settled

        took, settled = eventually(relieved, 300, pause=1)
        after = loss(20)
        assert after < 0.01

        # Longer than the calm time, with workers that have no memory of the overload.
        workers.kill()
        workers.start(2)
        assert loss(50) < 0.01
        assert placement() == settled
        print(
            f"At {traffic.rate:.0f} packets/s, {before:.1%} were lost before and "
            f"{after:.2%} after; the drops ended within {took:.0f} s."
        )

        traffic.rate /= 10

        def home():
            assert [member for *_, member in placement()] == [None, None]

        eventually(home, 180, pause=2)
        time.sleep(3)
        elsewhere = len(logged(free))
        assert loss(10) < 0.01
        assert len(logged(free)) == elsewhere


def _after(seconds, function, *arguments):
    time.sleep(seconds)
    return function(*arguments)
