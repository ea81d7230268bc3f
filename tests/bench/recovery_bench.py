"""How soon contracts hold again after a fault, against Neutron's own recovery.

Uses the lab that FLOWTAP_LAB names if it is up, and else one of its own.
"""

import argparse
import concurrent.futures
import contextlib
import statistics
import time
import types

import openstack.exceptions
from keystoneauth1.exceptions import ClientException

from flowtap.lab.lab import Lab
from tests.harness import scenarios, switch, traffic
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

RATE = 500
CONTROL_PLANE = ["neutron-api", "neutron-rpc", "rabbitmq", "mariadb"]


def when(condition):
    def despite_the_fault():
        with contextlib.suppress(openstack.exceptions.SDKException, ClientException):
            return condition()

    assert holds(despite_the_fault, seconds=300, pause=0.1)
    return time.monotonic()


def lag(scene, name, node=None):
    """Seconds by which an edit to a contract takes effect later than one to a port."""
    tenant, contract = scene.tenant, scene.contract.id
    port = tenant.api.get_port(scene.canary.port_id)
    up, order = (
        not port.is_admin_state_up,
        tenant.client.get_flowtap(contract).order + 1,
    )
    service = tenant.lab.service(name, node)
    service.kill()
    time.sleep(5)
    service.start()

    def neutron():
        when(lambda: tenant.api.update_port(port.id, is_admin_state_up=up))
        status = "ACTIVE" if up else "DOWN"
        return when(lambda: tenant.api.get_port(port.id).status == status)

    def flowtap():
        when(lambda: tenant.client.update_flowtap(contract, order=order))
        return when(lambda: tenant.client.get_flowtap(contract).status == "ACTIVE")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        theirs, ours = pool.submit(neutron), pool.submit(flowtap)
        return ours.result() - theirs.result()


def window(scene, damage):
    """Seconds' worth of a stream that reached the VM and not its inline monitor."""
    source, monitor = scene.source, scene.monitor
    with (
        traffic.stream(scene.peer, source, RATE) as inward,
        traffic.stream(source, scene.peer, RATE) as outward,
    ):
        start = time.monotonic()
        damage()
        time.sleep(5)
        traffic.until_it_passes(scene.peer, source)
        scene.tenant.wait(scene.contract)
        rate = len(inward) / (time.monotonic() - start)
    unseen = [
        sum(bool(recipient.copies(f)) and not monitor.copies(f) for f in sent)
        for sent, recipient in ((inward, source), (outward, scene.peer))
    ]
    return max(unseen) / rate


def show(name, samples):
    print(
        f"  {name:<24} {statistics.median(samples):6.2f}  {max(samples):6.2f}",
        flush=True,
    )


def measure(lab, rounds):
    tenant = Tenant(lab)
    with contextlib.closing(tenant):
        net = tenant.network(ipv6=False)
        specs = {"source": 1, "peer": 1, "canary": 1, "monitor": 3}
        guests = tenant.vms(**{name: (net, node) for name, node in specs.items()})
        scene = types.SimpleNamespace(
            tenant=tenant, **dict(zip(specs, guests, strict=True))
        )
        scene.monitor.hand_back()
        scene.contract = tenant.redirect(scene.source, scene.monitor)
        scenarios.introduce(scene.source, [scene.peer])

        def restart_switch():
            lab.service("vswitchd", 1).kill()
            lab.service("vswitchd", 1).start()

        def delete_hooks():
            ours = switch.OURS
            lab.node(1).check(["ovs-ofctl", "del-flows", "br-int", ours])

        print("Seconds uninspected          median   worst")
        show(
            "ovs-vswitchd killed",
            [window(scene, restart_switch) for _ in range(3 * rounds)],
        )
        show(
            "flows deleted by hand",
            [window(scene, delete_hooks) for _ in range(rounds)],
        )
        print("Seconds later than Neutron   median   worst")
        for name in ("agent", "vswitchd", "ovsdb-server"):
            show(name, [lag(scene, name, 1) for _ in range(rounds)])
        for name in CONTROL_PLANE:
            show(name, [lag(scene, name) for _ in range(rounds)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    lab = Lab()
    with contextlib.ExitStack() as stack:
        if not lab.is_up():
            lab.up()
            stack.callback(lab.down)
        measure(lab, rounds)


if __name__ == "__main__":
    main()
