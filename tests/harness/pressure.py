"""Keep every core busy, and count the members that a node then wrongly suspects."""

import contextlib
import os
import re
import subprocess
import time

from tests.harness import appliance, traffic

LOOPS_A_CORE = 4
_ALARM = re.compile(r"The member at port \S+ (?:is late|has stopped answering)")


def alarms(lab):
    """How many all nodes have raised so far."""
    agents = (lab.service("agent", n) for n in lab.options.numbers)
    return sum(len(_ALARM.findall(agent.output())) for agent in agents)


@contextlib.contextmanager
def saturated():
    with contextlib.ExitStack() as loops:
        for _ in range(LOOPS_A_CORE * len(os.sched_getaffinity(0))):
            # With a session of its own, a loop has a whole share under autogrouping.
            loop = subprocess.Popen(
                ["sh", "-c", "while kill -0 $PPID; do :; done"], start_new_session=True
            )
            loops.enter_context(loop)
            loops.callback(loop.kill)
        yield


def endure(lab, members, streams, seconds, rate):
    """The false alarms, and the frames that were sent to each (sender, recipient)."""
    with contextlib.ExitStack() as stack:
        for member in members:
            stack.enter_context(appliance.apart(lab, member))
        before = alarms(lab)
        sent = [stack.enter_context(traffic.stream(*ends, rate)) for ends in streams]
        with saturated():
            time.sleep(seconds)
    return alarms(lab) - before, sent
