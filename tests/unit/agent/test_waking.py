import threading

from flowtap_agent.sync.waking import take


def test_a_change_that_comes_as_the_wait_ends_is_not_lost():
    class Late(threading.Event):
        def wait(self, timeout=None):
            happened = super().wait(timeout)
            if not happened:
                self.set()
            return happened

    event = Late()
    assert [take(event, 0), take(event, 0)] == [False, True]
    assert not event.is_set()
