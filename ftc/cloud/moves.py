"""Carry placement's moves out, so that every frame has a contract at every moment.

A port's move is made whole or undone. After an interruption a port has at worst
slices that get no frames, which a later move clears away.
"""

import contextlib
import time
from collections.abc import Collection, Iterable, Iterator, Mapping

from openstack.exceptions import HttpException

from flowtap.client.api import Client
from flowtap.model.contract import Status
from flowtap.model.flow import FlowError
from ftc.cloud import pools
from ftc.cloud.apply import body_of
from ftc.cloud.session import failing_as
from ftc.compile.contract import as_json
from ftc.placement import slices, steps
from ftc.placement.model import Move
from ftc.placement.pool import Pool
from ftc.placement.steps import Step

# After these, nothing was stored. 412 means that someone else came first.
_REFUSALS = (400, 403, 404, 409, 412)


def carry_out(
    client: Client, pool: Pool, moves: Iterable[Move], timeout: float = 60
) -> dict[str, str]:
    """Returns why, by port, for the moves not made. Raises `CloudError`."""
    work, failed = {}, {}
    for port, _, layout, _ in moves:
        try:
            work[port] = steps.towards(layout, pool.sources[port])
        except FlowError as error:
            failed[port] = str(error)
    with failing_as("finish moving (it is safe to run again)"):
        return failed | _Run(client, work, timeout).finish()


class _Run:
    def __init__(
        self, client: Client, work: Mapping[str, list[Step]], timeout: float
    ) -> None:
        self._client = client
        self._work = work
        self._timeout = timeout
        self._failed: dict[str, str] = {}
        # The ids of each port's new slices.
        self._made: dict[str, list[str]] = {}

    def finish(self) -> dict[str, str]:
        for port, todo in self._work.items():
            with self._failing(port):
                self._create(port, todo)
        # Moves that need no slice do not wait for those that do.
        for port, todo in self._going():
            if not self._made[port]:
                self._switch(port, todo)
        statuses = self._await([id for made in self._made.values() for id in made])
        for port, todo in self._going():
            states = {statuses.get(id, "deleted") for id in self._made[port]}
            if bad := states - {Status.ACTIVE}:
                self._failed[port] = f"a new slice is {min(bad)}"
                self._delete(self._made[port])
            elif states:
                self._switch(port, todo)
        self._clear_away()
        return self._failed

    def _going(self) -> list[tuple[str, list[Step]]]:
        return [each for each in self._work.items() if each[0] not in self._failed]

    @contextlib.contextmanager
    def _failing(self, port: str) -> Iterator[None]:
        try:
            yield
        except HttpException as error:
            if error.status_code not in _REFUSALS:
                raise
            reason = " ".join(str(error.details or error).split())
            self._failed.setdefault(port, reason)

    def _create(self, port: str, todo: list[Step]) -> None:
        made = self._client.create_flowtaps(
            {**body_of(contract, step.old.project_id), "member_id": member_id}
            for step in todo
            for contract, member_id in step.create
        )
        self._made[port] = [each.id for each in made]

    def _switch(self, port: str, todo: list[Step]) -> None:
        done = []
        with self._failing(port):
            for step in todo:
                if step.change:
                    changed = self._client.update_flowtap(
                        step.old.id,
                        if_revision=step.old.revision,
                        **as_json(step.change),
                    )
                    done.append((step, changed.revision_number))
        if port in self._failed:
            # The new slices go only once nothing relies on them.
            with self._failing(port):
                for step, revision in done:
                    self._client.update_flowtap(
                        step.old.id, if_revision=revision, **as_json(step.undo)
                    )
                self._delete(self._made[port])

    def _clear_away(self) -> None:
        sliced = {
            port: todo
            for port, todo in self._going()
            if any(step.create or step.old.slices for step in todo)
        }
        relied_on = {
            port: [
                *self._made[port],
                *(s.id for t in todo for s in t.old.slices if s not in t.delete),
            ]
            for port, todo in sliced.items()
        }
        wholes = [step.old.id for todo in sliced.values() for step in todo]
        statuses = self._await([*wholes, *(i for s in relied_on.values() for i in s)])
        for port, todo in sliced.items():
            with self._failing(port):
                if not statuses.keys() >= set(relied_on[port]):
                    self._failed[port] = "a slice was deleted during the move"
                    self._take_back(todo)
                    continue
                for step in todo:
                    works = statuses.get(step.old.id) == Status.ACTIVE
                    self._delete(s.id for s in step.delete if works or s.idle)

    def _take_back(self, todo: list[Step]) -> None:
        for step in todo:
            exclude = list(slices.whole_of(step.old).exclude)
            self._client.update_flowtap(step.old.id, exclude=exclude)

    def _delete(self, ids: Iterable[str]) -> None:
        for id_ in ids:
            self._client.delete_flowtap(id_)

    def _await(self, ids: Collection[str]) -> dict[str, str]:
        """The status of each that still exists, once none is ``BUILD``."""
        deadline = time.monotonic() + self._timeout
        pause = 0.2
        while True:
            found = pools.having(
                self._client.connection, "flowtaps", "id", ids, fields=["id", "status"]
            )
            statuses = {each["id"]: each["status"] for each in found}
            if Status.BUILD not in statuses.values() or time.monotonic() >= deadline:
                return statuses
            time.sleep(pause)
            pause = min(pause * 1.5, 2)
