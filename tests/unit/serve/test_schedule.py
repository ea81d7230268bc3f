"""Debouncing, retries and fairness between projects."""

import math

from ftc.serve.schedule import SLOW_SECONDS, Schedule


def test_a_stream_of_events_neither_multiplies_nor_postpones_the_pass():
    schedule = Schedule(places=2, debounce=1)
    schedule.changed("a", 0)
    schedule.finish(schedule.start(0), 0.1)
    for now in (0.2, 0.5, 0.9):
        schedule.changed("a", now)
    assert (schedule.start(0.9), schedule.next_start()) == (None, 1)
    assert (schedule.start(1), schedule.start(9)) == ("a", None)


def test_a_quiet_project_is_served_at_once():
    schedule = Schedule(places=2, debounce=1)
    for project, now in (("a", 0), ("b", 0.5), ("a", 1)):
        schedule.changed(project, now)
        assert schedule.start(now) == project
        schedule.finish(project, now)


def test_a_change_during_a_pass_gets_another_after_it():
    schedule = Schedule(places=2, debounce=1)
    schedule.resync("a", 0)
    assert schedule.start(0) == "a"
    schedule.changed("a", 0)
    assert (schedule.start(2), schedule.next_start()) == (None, math.inf)
    schedule.finish("a", 3)
    assert schedule.start(3) == "a"


def test_a_change_overtakes_the_resync():
    schedule = Schedule(places=2, debounce=1)
    for project in "abcd":
        schedule.resync(project, 0)
    schedule.changed("e", 1)
    assert [schedule.start(2) for _ in range(3)] == ["e", "a", None]


def test_slow_projects_leave_half_of_the_places():
    schedule = Schedule(places=4, debounce=0)
    late = SLOW_SECONDS + 1
    for project in "abcd":
        schedule.changed(project, 0)
        schedule.finish(schedule.start(0), late)
    for project in "abcde":
        schedule.changed(project, late)
    assert [schedule.start(late) for _ in range(4)] == ["a", "b", "e", None]


def test_failures_are_retried_ever_more_slowly():
    schedule = Schedule(places=2, debounce=0)
    schedule.changed("a", 0)
    pauses = []
    for _ in range(8):
        now = schedule.next_start()
        schedule.finish(schedule.start(now), now, failed=True)
        pauses.append(schedule.next_start() - now)
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
