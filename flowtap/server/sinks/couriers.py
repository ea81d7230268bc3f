"""Deliver alerts to the sinks that are due, a few projects at a time."""

import threading

from neutron_lib import context as n_context

from flowtap.server import convergence
from flowtap.server.sinks import db, reach, sending

ROUND_SECONDS = 1
_THREADS = 32


class Couriers:
    """A project has one thread at most, so that its slow sinks delay only itself."""

    def __init__(self) -> None:
        self._busy: set[str] = set()

    def __call__(self) -> None:
        with convergence.left_to_sweep():
            by_project: dict[str, list[str]] = {}
            for id, project_id in convergence.read(db.due):
                by_project.setdefault(project_id, []).append(id)
            for project_id, ids in by_project.items():
                if project_id not in self._busy and len(self._busy) < _THREADS:
                    self._busy.add(project_id)
                    arguments = project_id, ids
                    threading.Thread(
                        target=self._serve, args=arguments, daemon=True
                    ).start()

    def _serve(self, project_id: str, ids: list[str]) -> None:
        for id in ids:
            with convergence.left_to_sweep():
                _deliver(id)
        self._busy.discard(project_id)


def _deliver(id: str) -> None:
    if errand := db.lend(n_context.get_admin_context(), id):
        failure = ""
        try:
            sending.send(errand, convergence.read(reach.own_networks))
        except OSError as error:
            cause = getattr(error, "verify_message", "") or error.strerror or error
            failure = f"Alerts are waiting: {str(cause).rstrip('.')}."
        db.take_back(n_context.get_admin_context(), errand, failure)
