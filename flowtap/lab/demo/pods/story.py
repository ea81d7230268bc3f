"""The threats of the Bastion+ paper between real pods, without FlowTap and with it."""

import json
from pathlib import Path

from flowtap.lab import processes
from flowtap.lab.demo.pods.attacks import ATTACKS
from flowtap.lab.demo.pods.shop import NAMESPACE, POLICY, Shop
from flowtap.lab.demo.telling import heading, require, say, show
from flowtap.lab.errors import LabError
from flowtap.lab.kubernetes import deployment
from flowtap.lab.kubernetes.cluster import Cluster, check_machine
from flowtap.lab.lab import Lab
from flowtap.lab.options import Options

_ALERTS = "events", "-n", NAMESPACE, "--field-selector=source=flowtap-pods"


def lab_options() -> Options:
    try:
        check_machine()
    except LabError as error:
        raise LabError(
            "this story needs Kubernetes; run 'sudo tools/bootstrap containerd "
            "mmdebstrap podman runc && sudo tools/unpack-kubernetes'"
        ) from error
    return Options(features=frozenset({"kubernetes"}), without=frozenset({"openstack"}))


class Threats:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._cluster = lab, Cluster(lab)
        self._flowtap = deployment.Deployment(self._cluster)
        heading("Starting a shop's pods")
        self._shop = Shop(self._cluster)
        for each in self._shop.pods:
            say(f"{each.name:<12} {each.node.name}  {each.ips[0]}")
        say("\nweb calls cache and db, and guest calls guest-cache.")
        say("Intruders hold guest, and agent, which is on its node's network.")

    def tell(self) -> None:
        heading("The attacks, without FlowTap")
        self.attack(is_guarded=False)
        self.guard()
        heading("The same attacks, with FlowTap")
        self.attack(is_guarded=True)
        self._account()

    def attack(self, is_guarded: bool) -> None:
        for name, attack in ATTACKS.items():
            has_succeeded, evidence = attack(self._shop)
            say(f"{name:<29} {'SUCCEEDS' if has_succeeded else 'fails':<9} {evidence}")
            fate = "fail" if is_guarded else "succeed"
            require(has_succeeded != is_guarded, f"'{name}' would {fate}")
            if not is_guarded:
                # So that no attack profits from the last one's lie.
                self._shop.web.check(["ip", "neighbour", "flush", "all"])
            require(self._shop.works(), f"the shop would work after '{name}'")
        if is_guarded:
            say("\nAll that the policy allows was served after each attack.")

    def guard(self) -> None:
        heading("Building FlowTap's image, and deploying it with this policy")
        say(POLICY)
        self._flowtap.deploy(POLICY)
        daemons = self._flowtap.pods()
        wanted = {each.uid for each in self._shop.pods if each is not self._shop.agent}

        def guarded() -> set[str]:
            reports = (d.exec("flowtap-pods", "status", "--json") for d in daemons)
            pods = (p for report in reports for p in json.loads(report.stdout)["pods"])
            return {p["uid"] for p in pods if p["state"] == "ACTIVE" and p["services"]}

        processes.wait_for("the running pods' stacks", lambda: wanted <= guarded())
        processes.wait_for("the shop to work", self._shop.works)

    def explain(self, pod: str) -> list[str]:
        """The command, for a pod of the first node."""
        daemon = self._flowtap.pods()[0]
        enter = "kubectl", "exec", "-n", daemon.namespace, daemon.name, "--"
        return [*enter, "flowtap-pods", "explain", f"{NAMESPACE}/{pod}"]

    def _account(self) -> None:
        def victims() -> set[str]:
            return {e["involvedObject"]["name"] for e in self._cluster.get(*_ALERTS)}

        heading("The alerts")
        wanted = {"guest", "web", "cache"}
        processes.wait_for(
            "alerts at guest, web and cache", lambda: wanted <= victims()
        )
        columns = "--output=custom-columns=POD:involvedObject.name,ALERT:message"
        show(self._lab, "admin", Path(), "kubectl", "get", *_ALERTS, columns)
        heading("Why guest is confined")
        show(self._lab, "admin", Path(), *self.explain("guest"))
