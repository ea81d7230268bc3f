"""``flowtap-pods run``: serve the CNI plugin and the monitors, and follow the world."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from flowtap import bpf, files, pod_sync
from flowtap.collector import collector_paused
from flowtap.model.rules import Mode
from flowtap.pods import control, splice, status
from flowtap.pods.cni.call import Call
from flowtap.pods.cni.installation import Installation
from flowtap.pods.enforcer import Enforcer, InForce
from flowtap.pods.errors import PodsError
from flowtap.pods.home import Home
from flowtap.pods.judgement import Judge
from flowtap.pods.members import Members
from flowtap.pods.policy import PolicyFiles
from flowtap.pods.residents import Residents
from flowtap.pods.sightings import Sightings
from flowtap.pods.splice import Interface
from flowtap.pods.stack import Stack
from flowtap.pods.tunnel import VXLAN_PORT, Kind, Tunnel
from flowtap.pods.world import Arrival, Source
from ftc.language.source import Source as Text

LOG = logging.getLogger(__name__)

_TICK_SECONDS, _SLOW_SECONDS, _COLLECT_SECONDS = 0.25, 5, 60
_ARRIVAL_SECONDS = 20
_NAMESPACES = Path("/var/run/netns")
_ENFORCE, _INSTALL = "enforce the policy", "install the plugin"
_ADOPT = "give running pods a stack"


@dataclass(frozen=True)
class Settings:
    node: str
    policies: Sequence[Path]
    mode: Mode
    state: Path
    logs: Path
    #: Without one there is no tunnel.
    address: str | None = None
    across_nodes: Kind = Kind.WIREGUARD
    installation: Installation | None = None


def claim(state: Path) -> None:
    if not files.claim(state, 0o700):
        raise PodsError(f"a daemon is running with {state}; stop it first")


class Daemon:
    """It can end at any instant, since the kernel keeps the stacks."""

    def __init__(
        self, settings: Settings, source: Callable[[Callable[[], None]], Source]
    ) -> None:
        """A mistake in the settings is found before any stack is touched."""
        self._settings, state = settings, settings.state
        is_audit = settings.mode is Mode.AUDIT
        claim(state)
        self._due, self._urgent = threading.Event(), threading.Event()
        self._passed = threading.Condition()
        last = [Text(*each) for each in files.load(state / "policy.json") or ()]
        self._policy = PolicyFiles(settings.policies, settings.mode, last)
        self._remember_policy()
        self._source = source(self._due.set)
        self._sightings = Sightings(settings.node, settings.logs, is_audit)
        home = Home(state)
        home.create()
        self._tunnel = None
        if settings.address:
            self._tunnel = Tunnel(home, settings.across_nodes, settings.address)
        self._stack = stack = Stack(home, VXLAN_PORT, is_audit)
        self._residents = Residents(home, state, self._hurry)
        self._members = Members(home, state, stack.attach, self._hurry)
        self._judge = Judge(self._policy, state)
        self._enforcer = Enforcer(
            settings.node,
            self._source,
            self._policy,
            self._judge,
            stack,
            self._tunnel,
            self._members,
        )
        self._network: str | None = None
        self._has_adopted = False
        self._untold: dict[int, int] = {}
        self._links: list[pod_sync.Link] = []
        #: By the duty that has failed.
        self._troubles: dict[str, str] = {}

    def run(self) -> NoReturn:
        state = self._settings.state
        # A splice makes dozens of calls, and after each would wait 5 ms for a pass.
        sys.setswitchinterval(0.0002)
        self._residents.sweep()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._end)
        control.serve(state / "control", Call | status.Query, self._answer)
        control.serve(state / pod_sync.MEMBERS_SOCKET, pod_sync.MemberCall, self._serve)
        threading.Thread(target=self._keep_house, daemon=True).start()
        while True:
            self._due.clear()
            self._urgent.clear()
            began = time.thread_time()
            with collector_paused():
                self._attempt(_ENFORCE, self._pass)
            # A busy cluster gets half of a core at most, unless a pod here is waiting.
            self._urgent.wait(time.thread_time() - began)
            self._due.wait(_SLOW_SECONDS)

    @property
    def _is_ready(self) -> bool:
        """Whether a policy is in force for each pod here, and will be for the next."""
        failing = self._troubles.keys() & {_ENFORCE, _INSTALL, _ADOPT}
        return self._has_adopted and not failing

    def _hurry(self) -> None:
        self._due.set()
        self._urgent.set()

    def _end(self, *_: object) -> NoReturn:
        """Not in the middle of a splice, which would leave a pod without a network."""
        with self._residents.lock:
            os._exit(0)

    def _attempt(self, aim: str, duty: Callable[[], None]) -> None:
        try:
            duty()
        except (PodsError, bpf.BpfError, OSError) as error:
            if self._troubles.get(aim) != str(error):
                LOG.error("Cannot %s: %s", aim, error)
            self._troubles[aim] = str(error)
        else:
            self._troubles.pop(aim, None)

    def _pass(self) -> None:
        before = self._enforcer.in_force
        self._enforcer.enforce(self._residents.all)
        if not before and (after := self._enforcer.in_force):
            LOG.info("The policy is in force for %d pods", len(after.spliced))
        with self._passed:
            self._passed.notify_all()

    def _keep_house(self) -> NoReturn:
        slow_at = collect_at = 0.0
        try:
            while True:
                self._attempt("follow the policy's files", self._reload)
                self._attempt(_INSTALL, self._install)
                self._attempt("follow the monitors", self._members.sweep)
                self._attempt("report", self._report)
                if self._enforcer.in_force and time.monotonic() >= slow_at:
                    self._attempt(_ADOPT, self._adopt)
                    self._has_adopted = True
                    self._attempt("save the verdict", self._judge.save)
                    self._attempt("clear away", self._clear_away)
                    slow_at = time.monotonic() + _SLOW_SECONDS
                # What a pass has kept from the collector, it would otherwise never see.
                if time.monotonic() >= collect_at:
                    gc.collect()
                    collect_at = time.monotonic() + _COLLECT_SECONDS
                time.sleep(_TICK_SECONDS)
        except BaseException:
            # A daemon that went on would look well, and follow nothing.
            LOG.exception("Ending after a fault")
            os._exit(1)

    def _reload(self) -> None:
        if self._policy.refresh():
            LOG.info("The policy has changed")
            self._due.set()
            self._remember_policy()

    def _remember_policy(self) -> None:
        """So that a mistake in the files, and then a restart, stop no new pod."""
        texts = [(each.name, each.text) for each in self._policy.sources]
        files.save(self._settings.state / "policy.json", texts)

    def _install(self) -> None:
        if installation := self._settings.installation:
            self._network = installation.ensure()

    def _report(self) -> None:
        if not (now := self._enforcer.in_force):
            return
        pods = {
            id: (now.spliced[id], each.stages) for id, each in now.standings.items()
        }
        self._sightings.add(self._stack.take_sightings(), pods, now.said.books)
        if alerts := self._sightings.take_alerts():
            self._source.report(alerts, self._links)

    def _clear_away(self) -> None:
        self._residents.sweep()
        self._stack.forget_sessions()
        counts = {}
        for id, spliced in self._residents.all.items():
            counts[id] = self._stack.counters(id)["untold"]
            if (more := counts[id] - self._untold.get(id, counts[id])) > 0:
                self._sightings.add_untold(spliced, more)
        self._untold = counts
        if (links := self._sightings.save_links()) is not None:
            self._links = links
            self._source.report((), links)

    def _adopt(self) -> None:
        """Pods may have started before the plugin was chained."""
        now = self._enforcer.in_force
        if not now or self._network is None:
            return
        known = {each.arrival.uid for each in self._residents.all.values()}
        bare = {
            address: pod
            for pod in now.world.pods.values()
            if pod.node == self._settings.node and pod.uid not in known
            for address in pod.addresses[:1]
        }
        found = splice.find(_NAMESPACES, set(bare)) if bare else ()
        refusals, admitted = [], []
        for address, namespace, name in found:
            pod = bare[address]
            arrival = Arrival(pod.uid, pod.namespace, pod.name, ())
            try:
                interface = Interface.read(namespace, name)
                admitted.append(self._admit(arrival, "", self._network, interface))
            except PodsError as error:
                refusals.append(f"{pod.title}: {error}")
            else:
                LOG.info("The running pod %s has its stack", pod.title)
        for id in admitted:
            self._await(id)
        if refusals:
            raise PodsError("; ".join(refusals))

    def _admit(
        self, arrival: Arrival, container: str, network: str, interface: Interface
    ) -> int:
        mtu = self._tunnel.mtu if self._tunnel else interface.mtu
        return self._residents.admit(
            arrival, container, network, interface, mtu, self._stack.attach
        )

    def _answer(self, call: Call | status.Query, _: list[int]) -> object:
        if isinstance(call, status.Query):
            troubles = [f"cannot {aim}: {why}" for aim, why in self._troubles.items()]
            troubles += filter(None, (self._policy.trouble, self._judge.trouble))
            troubles += self._source.problems
            node, now = self._settings.node, self._enforcer.in_force
            alerts = list(self._sightings.recent)
            report = status.Report(
                node, self._policy, now, self._stack, self._tunnel, alerts, troubles
            )
            return report.answer(call) | {"is_ready": self._is_ready}
        container, namespace, name = call["CONTAINERID"], call["NETNS"], call["IFNAME"]
        if call["COMMAND"] == "ADD":
            network = call.config.name if call.config.direct else ""
            arrival, interface = call.arrival(), Interface.read(namespace, name)
            self._await(self._admit(arrival, container, network, interface))
        elif call["COMMAND"] == "DEL":
            self._residents.dismiss(container, namespace, name)
        elif call["COMMAND"] == "CHECK" and not any(
            (each.namespace, each.interface) == (namespace, name)
            for each in self._residents.all.values()
        ):
            raise PodsError(f"{name} in {namespace} has no stack")
        return {}

    def _await(self, id: int) -> None:
        """A pod's first frame is to meet its rules, and not a closed stack."""

        def is_judged(now: InForce | None) -> bool:
            return bool(now and id in now.standings and now.standings[id].is_judged)

        with self._passed:
            enforcer = self._enforcer
            if self._passed.wait_for(
                lambda: is_judged(enforcer.in_force), _ARRIVAL_SECONDS
            ):
                return
        now = enforcer.in_force
        standing = now and now.standings.get(id)
        cause = self._judge.trouble or self._troubles.get(_ENFORCE)
        cause = cause or (standing.details[0] if standing else "the daemon is busy")
        raise PodsError(f"the pod has no rules yet: {cause}")

    def _serve(self, call: pod_sync.MemberCall, descriptors: list[int]) -> object:
        answer = self._members.answer(call, descriptors)
        if isinstance(call, pod_sync.Alerts) and not answer.is_unknown:
            now = self._enforcer.in_force
            self._sightings.add_members(call.alerts, now.world.pods if now else {})
        return answer
