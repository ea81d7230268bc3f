"""The story of a real application: observe it, suggest a policy, and enforce that."""

import contextlib
import time
from pathlib import Path

from flowtap.client.resources import FlowTapAlert
from flowtap.lab import processes
from flowtap.lab.app import journeys
from flowtap.lab.app.attacks import ATTACKS
from flowtap.lab.app.deployment import NODES, App
from flowtap.lab.demo.telling import gate_with, heading, require, say, show
from flowtap.lab.errors import LabError
from flowtap.lab.lab import Lab

POLICY = "shop"
# What policies/observe.dl does not name.
_MORE_PARTS = """
part("front")  part("worker")  part("cache")  part("pricing")  part("ledger")
tls_key("front", "file:shop")
listens("front", "http", 443)      listens("cache", "redis", 6379)
listens("pricing", "http", 50051)  listens("ledger", "postgres", 5432)
"""


class Story:
    def __init__(self, app: App, policies: Path) -> None:
        self._app = app
        self.suggested = app.directory / "shop.dl"
        observe = (policies / "observe.dl").read_text() + _MORE_PARTS
        (app.directory / "observe.dl").write_text(observe)

    def unprotected(self) -> None:
        for name, node in NODES.items():
            say(f"{name:<10} node {node}  {self._app.addresses[name]}")
        heading("An attack on each hop, with nothing in its way")
        for attack in ATTACKS:
            say(f"{attack.hop:<10} {attack.deed:<42} {attack.run(self._app)[:24]}")

    def observe(self) -> None:
        heading("Observing, in audit mode")
        self._store("create", "--file", "observe.dl", "--mode", "audit")
        say("Restarting the clients, so that their connections are read from the start")
        self._app.restart(only_clients=True)
        self._journeys()
        say("An audit leaves TLS alone. Enforced, the same policy shows what is in it")
        self._store("set", "--mode", "enforce")
        self._journeys()
        self._restart("so that stopping is seen too")
        self._wait_for_logs()

    def suggest(self) -> None:
        heading("The policy that ftc suggests")
        app = self._app
        project = str(app.client.connection.current_project_id)
        (app.directory / "logs").mkdir()
        logs = []
        for number, daemon in enumerate(app.daemons, 1):
            if (own := daemon.log_directory / "projects" / project).exists():
                logs.append(f"logs/{number}")
                (app.directory / logs[-1]).symlink_to(own)
        self._show("ftc", "suggest", *logs, "--policy", "observe.dl", "-o", "shop.dl")
        say(self.suggested.read_text())

    def enforce(self) -> None:
        heading("Enforcing it, unedited")
        self._store("set", "--file", "shop.dl", "--mode", "enforce")
        self._restart("which gives the worker's queues new names")
        self._journeys()

        heading("The same attacks again")
        for attack in ATTACKS:
            try:
                gained: str | None = attack.run(self._app)
            except LabError as error:
                gained = None
                say(f"{attack.hop:<10} {attack.deed}: {str(error)[:100]}")
            require(gained is None, f"the attack by {attack.hop} would fail")
        processes.wait_for(
            "an alert for each attack",
            lambda: all(each.sign in str(self._blocked()) for each in ATTACKS),
        )
        heading("The shop still works")
        self._journeys()
        self._wait_for_logs()
        blocked = self._blocked()
        heading("All that was blocked")
        say("\n".join(blocked))
        require(
            all(any(each.sign in line for each in ATTACKS) for line in blocked),
            "only the attacks would raise an alert",
        )

    def _blocked(self) -> list[str]:
        return [
            f"{alert.src_service} to {alert.dst_service}: {alert.detail}"
            for alert in self.alerts()
            # The start of enforcement resets what is older than its rules.
            if alert.verdict == "blocked" and alert.rule != "unseen"
        ]

    def alerts(self) -> list[FlowTapAlert]:
        ports = {vm.port_id for vm in self._app.vms.values()}
        return [alert for alert in self._app.client.alerts() if alert.port_id in ports]

    def _journeys(self) -> None:
        for done in journeys.run(self._app):
            say(f"ok  {done}")

    def _restart(self, why: str) -> None:
        say(f"Restarting all programs, {why}")
        self._app.restart()

    def _wait_for_logs(self) -> None:
        """Until the monitor has logged a later request, and so all before it."""
        app, since = self._app, time.time()
        project = str(app.client.connection.current_project_id)
        with journeys.Browser(app) as browser:
            browser.get("/")

        def logged() -> set[str]:
            return {
                record["service"]
                for daemon in app.daemons
                for record in daemon.records(project, "flowtap_requests")
                if record["ts"] > since
            }

        wanted = {"front", "web", "database"}
        processes.wait_for("the monitor's logs", lambda: logged() >= wanted)

    def _store(self, verb: str, *options: str) -> None:
        wait = ("--wait", "--wait-timeout", str(processes.patience()))
        brief = ("-c", "name", "-c", "mode", "-c", "status") if verb == "create" else ()
        words = ("openstack", "flowtap", "policy", verb, POLICY)
        self._show(*words, *options, *wait, *brief)

    def _show(self, *argv: str) -> None:
        show(self._app.lab, "demo", self._app.directory, *argv)

    def withdraw(self) -> None:
        for policy in list(self._app.client.policies(name=POLICY)):
            self._app.client.delete_policy(policy)


def tell(
    lab: Lab, policies: Path, engine: str, undo: contextlib.ExitStack
) -> list[str]:
    """Returns the commands to try in a lab that is kept."""
    heading("Starting nginx, Django, Celery, gRPC and their back ends, each in a VM")
    app = App(lab)
    story = Story(app, policies)
    story.unprotected()
    heading(f"Starting a shared monitor, with {gate_with(engine)} on each node")
    undo.enter_context(app.guarded(engine))
    # The stored policy goes first, since it would restore the contracts while their
    # monitor is removed.
    undo.callback(story.withdraw)
    story.observe()
    story.suggest()
    story.enforce()
    heading(f"Done. Engine: {engine}.")
    front = app.addresses["front"]
    return [
        f"vm exec customers -- curl -ik https://{front}/",
        f"vm exec customers -- curl -ik https://{front}/admin/auth/group/",
        f"vm exec worker -- curl -m3 https://{front}/",
        "run --as demo -- openstack flowtap alert list",
        f"run --as demo -- openstack flowtap policy show {POLICY}",
    ]
