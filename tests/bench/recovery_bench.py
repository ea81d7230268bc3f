"""How soon contracts hold again after a fault, against Neutron's own recovery."""

import concurrent.futures
import contextlib
import time
import types

import openstack.exceptions
from keystoneauth1.exceptions import ClientException

from tests.bench.running import run, show
from tests.harness import scenarios, switch, traffic
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

RATE = 500
CONTROL_PLANE = ["neutron-api", "neutron-rpc", "rabbitmq", "mariadb"]
# Neutron's agent waits for the answer to a lost call for a minute, and twice as long
# each next time. Beyond this it counts as recovered, which can only tell against us.
NEUTRON_SECONDS = 20


def when(condition, seconds=300):
    """The time at which it first holds, or None."""

    def despite_the_fault():
        with contextlib.suppress(openstack.exceptions.SDKException, ClientException):
            return condition()

    return time.monotonic() if holds(despite_the_fault, seconds, pause=0.1) else None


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
    started = time.monotonic()

    def neutron():
        """Its agent never hears of an edit whose message is lost, so edit again."""

        def edit_takes_effect():
            edit = {"is_admin_state_up": up, "name": str(time.monotonic())}
            tenant.api.update_port(port.id, **edit)
            return holds(
                lambda: (tenant.api.get_port(port.id).status == "ACTIVE") == up,
                seconds=5,
                pause=0.1,
            )

        return when(edit_takes_effect, NEUTRON_SECONDS)

    def flowtap():
        assert when(lambda: tenant.client.update_flowtap(contract, order=order))
        return when(lambda: tenant.client.get_flowtap(contract).status == "ACTIVE")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        theirs, ours = pool.submit(neutron), pool.submit(flowtap)
    assert ours.result(), f"the contract did not recover from the loss of {name}"
    if theirs.result():
        return ours.result() - theirs.result()
    tenant.lab.service("agent", 1).kill()
    tenant.lab.service("agent", 1).start()
    assert when(lambda: (tenant.api.get_port(port.id).status == "ACTIVE") == up)
    return ours.result() - started - NEUTRON_SECONDS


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


def lost_in_agent_restart(scene):
    """Frames between two nodes that are lost with a redirect, and without any."""
    with (
        traffic.stream(scene.far, scene.source, 100) as watched,
        traffic.stream(scene.far, scene.peer, 100) as unwatched,
    ):
        scene.tenant.lab.service("agent", 1).kill()
        scene.tenant.lab.service("agent", 1).start()
        time.sleep(10)
    return traffic.missing(watched, scene.source), traffic.missing(
        unwatched, scene.peer
    )


def measure(lab, rounds):
    tenant = Tenant(lab)
    with contextlib.closing(tenant):
        net = tenant.network(ipv6=False)
        specs = {"source": 1, "peer": 1, "canary": 1, "far": 2, "monitor": 3}
        guests = tenant.vms(**{name: (net, node) for name, node in specs.items()})
        scene = types.SimpleNamespace(
            tenant=tenant, **dict(zip(specs, guests, strict=True))
        )
        scene.monitor.hand_back()
        scene.contract = tenant.redirect(scene.source, scene.monitor)
        scenarios.introduce(scene.source, [scene.peer, scene.far])
        scenarios.introduce(scene.peer, [scene.far])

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
        print("Frames lost, agent killed    median   worst")
        watched, unwatched = zip(
            *(lost_in_agent_restart(scene) for _ in range(rounds)), strict=True
        )
        show("with a redirect", watched)
        show("without a contract", unwatched)
        print("Seconds later than Neutron   median   worst")
        for name in ("agent", "vswitchd", "ovsdb-server"):
            show(name, [lag(scene, name, 1) for _ in range(rounds)])
        for name in CONTROL_PLANE:
            show(name, [lag(scene, name) for _ in range(rounds)])


if __name__ == "__main__":
    run(measure, __doc__)
