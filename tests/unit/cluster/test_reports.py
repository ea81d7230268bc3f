"""How a node's alerts and links are kept small."""

import random

import msgspec

from flowtap.pods.kubernetes.folding import POD_EVENTS, REPEAT_SECONDS, Folds
from ftc.cluster import notices
from ftc.facts.kubernetes import Node
from tests.harness.cluster import alert, link


def drain(folds, now):
    found = []
    while fold := folds.take(now):
        fold.sent = fold.alert.count
        found.append((fold.name, fold.alert))
    return found


def test_repeats_wait_and_are_one_event_until_a_long_silence():
    folds = Folds()
    folds.add(alert(src_port=1), 0)
    ((name, _),) = drain(folds, 0)
    folds.add(alert(src_port=2, count=4, last_seen=2e9), 1)
    assert not drain(folds, 1)
    total = alert(src_port=1, count=5, last_seen=2e9)
    assert drain(folds, REPEAT_SECONDS) == [(name, total)]
    assert not drain(folds, 1000)
    folds.add(alert(), 1000)
    ((other, new),) = drain(folds, 1000)
    assert other != name and new.count == 1


def test_a_write_that_failed_is_tried_again_after_the_others():
    folds = Folds()
    folds.add(alert(dst_port=1), 0)
    folds.add(alert(dst_port=2), 0)
    folds.take(0)
    assert [a.dst_port for _, a in drain(folds, REPEAT_SECONDS)] == [2, 1]


def test_a_scan_is_counted_whole_and_takes_no_room_from_other_pods():
    folds = Folds()
    for port in range(1000):
        folds.add(alert(dst_port=port), 0)
    folds.add(alert(pod_uid="quiet"), 0)
    *scan, quiet = (each for _, each in drain(folds, 0))
    assert len(scan) == POD_EVENTS + 1 and sum(each.count for each in scan) == 1000
    assert quiet == alert(pod_uid="quiet")


def test_the_pod_with_the_most_links_loses_its_oldest():
    chance = random.Random(1)
    many = [
        link(dst_ip=f"fd00::{n:x}", first_seen=chance.random(), last_seen=n + 1.0)
        for n in range(9000)
    ]
    quiet = link(pod_uid="quiet", last_seen=0.0)
    node = Node("n1", "uid", {}, (), (), is_ready=True)
    lease = msgspec.json.encode(notices.of_links("flowtap", node, [*many, quiet]).item)
    kept = notices.links("flowtap").read(lease)
    assert len(lease) < 66_000 and 1000 < len(kept) < 5000
    assert set(kept) == {quiet, *many[1 - len(kept) :]}
