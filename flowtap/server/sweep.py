"""Find the sources whose world has changed with no event, or with one that was lost.

ML2 publishes none when an inactive binding is made or deleted, and any can be lost with
its process. Each round compares the sources that something is known to be due for, and
the next few hundred of all the others. So an idle cloud costs the same at any size.
"""

from collections.abc import Callable

from neutron_lib import context as n_context

from flowtap.server import convergence, outbox
from flowtap.server.contracts import expiry
from flowtap.server.db import dues, nodes, sources
from flowtap.server.db.numbers import reopen_members
from flowtap.server.edges import blocks, shards
from flowtap.server.logs import db as logs_db
from flowtap.server.monitors import members, remotes
from flowtap.server.policies import heartbeats

SOURCES_IN_A_ROUND = 500


class Sweep:
    def __init__(self) -> None:
        self._last = ""

    def __call__(self) -> None:
        context: Callable[[], object] = n_context.get_admin_context
        # An exception would end the periodic worker for good.
        with convergence.left_to_sweep():
            expiry.sweep()
            logs_db.forget_old(context())
            nodes.expect(context())
            convergence.notice_silence()
            outbox.send(remotes.review(context()))
            convergence.follow_members(members.mark_silent(context()))
            outbox.send(heartbeats.notice_silence())
            reopen_members(context())
            shards.sweep(context())
            blocks.review()
            some = convergence.read(sources.after, self._last, SOURCES_IN_A_ROUND)
            self._last = some[-1] if len(some) == SOURCES_IN_A_ROUND else ""
            marks, due = convergence.read(dues.read)
            convergence.catch_up({*some, *due}, is_sweep=True)
            dues.clear(marks)
