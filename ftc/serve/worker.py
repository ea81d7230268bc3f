"""Serve projects as their turns come, each in a thread of its own.

Workers share one queue of notifications, so each is heard by only one of them.
That one serves the project, under the project's lock; nothing is passed on. The
hash ring divides only the resync.
"""

import logging
import threading
import time

from flowtap.client.api import Client
from ftc.cloud import listing
from ftc.cloud.session import failing_as
from ftc.errors import FtcError
from ftc.serve.peers import Peers
from ftc.serve.project import Project
from ftc.serve.schedule import Schedule

LOG = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, client: Client, peers: Peers, schedule: Schedule, resync_interval: float
    ) -> None:
        self._client = client
        self._peers = peers
        self._resync_interval = resync_interval
        # Guards all that follows.
        self._wake = threading.Condition()
        self._schedule = schedule
        self._projects: dict[str, Project] = {}
        # Those that had a policy at the last resync, or have had news since.
        self._with_policies: set[str] | None = None
        self._recent: set[str] = set()
        self._marks: dict[str, str] = {}
        self._stopping = False

    def may_have_policies(self, project: str | None = None) -> bool:
        """Whether this project may, or any. Only a lone worker hears of them all."""
        with self._wake:
            if self._with_policies is None or len(self._peers.members) > 1:
                return True
            if project is None:
                return bool(self._with_policies or self._recent)
            return project in self._with_policies or project in self._recent

    def project_of(self, port_id: str) -> str | None:
        """If it is among the ports of the projects that we have served."""
        with self._wake:
            found = (id for id, p in self._projects.items() if p.has_port(port_id))
            return next(found, None)

    def changed(self, project: str) -> None:
        with self._wake:
            self._recent.add(project)
            self._schedule.changed(project, time.monotonic())
            self._wake.notify_all()

    def poll(self) -> None:
        """Tell Neutron that we live, and find the changes that no notification told."""
        with failing_as("ask what has changed"):
            marks = self._client.policy_marks()
        for project, _ in marks.items() - self._marks.items():
            if self._peers.is_mine(project):
                self.changed(project)
        self._marks = marks

    def resync(self, *, everywhere: bool = False) -> None:
        """``everywhere`` is for news that the other workers have not heard."""
        with self._wake:
            if self._with_policies is not None:
                self._with_policies |= self._recent
            self._recent = set()
        with failing_as("list the policies"):
            policies = listing.pages(
                self._client.connection.network,
                "/flowtap-policies",
                "flowtap_policies",
                fields=["id", "project_id"],
                limit=listing.PAGE,
            )
            projects = {policy["project_id"] for policy in policies}
        with self._wake:
            self._with_policies = projects
            self._projects = {
                p: self._projects[p] for p in projects & {*self._projects}
            }
            for project in projects:
                if everywhere or self._peers.is_mine(project):
                    if project in self._projects:
                        self._projects[project].unsettle()
                    self._schedule.resync(project, time.monotonic())
            self._wake.notify_all()

    def run(self) -> None:
        with self._wake:
            while not self._stopping:
                now = time.monotonic()
                if (id := self._schedule.start(now)) is None:
                    self._wake.wait(min(self._schedule.next_start() - now, 3600))
                    continue
                if id not in self._projects:
                    self._projects[id] = Project(
                        self._client, id, self._resync_interval
                    )
                arguments = id, self._projects[id]
                threading.Thread(target=self._pass, args=arguments, daemon=True).start()

    def stop(self, seconds: float) -> None:
        """Wait a little for passes under way, though it is safe to cut one short."""
        with self._wake:
            self._stopping = True
            self._wake.notify_all()
            self._wake.wait_for(lambda: self._schedule.idle, seconds)

    def _pass(self, id: str, project: Project) -> None:
        done = False
        try:
            with self._peers.turn(id) as ours:
                if ours:
                    done = project.serve()
                else:
                    # The other worker may have read the cloud before this change.
                    self.changed(id)
                    done = True
        except FtcError as error:
            LOG.warning("Project %s: %s", id, error)
        except Exception:
            LOG.exception("Could not serve project %s", id)
        with self._wake:
            self._schedule.finish(id, time.monotonic(), failed=not done)
            if not project.has_policies:
                self._projects.pop(id, None)
            self._wake.notify_all()
