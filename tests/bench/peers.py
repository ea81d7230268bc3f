"""The other ways to copy or divert a port's traffic, each for the length of a block."""

import contextlib

from flowtap.lab import ovn
from tests.bench import load
from tests.harness import switch
from tests.harness.waiting import holds

TAAS, MIRROR, SFC = "tap-as-a-service", "Mirror", "networking-sfc"


@contextlib.contextmanager
def resource(cloud, collection, **attributes):
    kind = collection.rpartition("/")[2].removesuffix("s")
    id = cloud.rest("POST", collection, {kind: attributes})[kind]["id"]
    try:
        yield id
    finally:
        cloud.rest("DELETE", f"{collection}/{id}")


def _all_active(cloud, collection):
    (listed,) = cloud.rest("GET", f"{collection}?fields=status").values()
    return all(each["status"] == "ACTIVE" for each in listed)


def _none_left(cloud, collection):
    return not any(cloud.rest("GET", f"{collection}?fields=id").values())


@contextlib.contextmanager
def tap_service(cloud, monitor):
    with resource(cloud, "/taas/tap_services", port_id=monitor.port_id) as id:
        assert holds(lambda: _all_active(cloud, "/taas/tap_services"))
        yield id
    assert holds(lambda: _none_left(cloud, "/taas/tap_services"))


@contextlib.contextmanager
def tap_flows(cloud, service, *port_ids):
    """It has no bulk call."""
    common = {"tap_service_id": service, "direction": "BOTH"}
    with contextlib.ExitStack() as made:
        for port_id in port_ids:
            made.enter_context(
                resource(cloud, "/taas/tap_flows", source_port=port_id, **common)
            )
        assert holds(lambda: _all_active(cloud, "/taas/tap_flows"), seconds=600)
        yield
    assert holds(lambda: _none_left(cloud, "/taas/tap_flows"), seconds=600)


@contextlib.contextmanager
def tapped(cloud, service, source):
    with tap_flows(cloud, service, source.port_id):
        switch.settle(*cloud.lab.nodes())
        yield


def mirrored(cloud, source, monitor):
    node = cloud.lab.node(source.node)
    mirror = _mirrored_by_ovn if node.backend == "ovn" else _mirrored_by_hand
    return mirror(node, source, monitor)


@contextlib.contextmanager
def _mirrored_by_ovn(node, source, monitor):
    def nbctl(*words):
        argv = ["ovn-nbctl", f"--db={ovn.address('nb')}", "--wait=hv", *words]
        node.check(argv)

    sink = "Interface", device(monitor), "external_ids"
    node.vsctl("add", *sink, "mirror-id=bench")
    nbctl("mirror-add", "bench", "local", "both", "bench")
    try:
        nbctl("lsp-attach-mirror", source.port_id, "bench")
        assert holds(lambda: node.vsctl("list", "Mirror"))
        load.purge(node)
        yield
    finally:
        nbctl("mirror-del", "bench")
        node.vsctl("remove", *sink, "mirror-id")


@contextlib.contextmanager
def _mirrored_by_hand(node, source, monitor):
    node.vsctl(
        *("--", "--id=@from", "get", "Port", device(source)),
        *("--", "--id=@to", "get", "Port", device(monitor)),
        *("--", "--id=@mirror", "create", "Mirror", "name=bench", "output-port=@to"),
        *("select-src-port=@from", "select-dst-port=@from"),
        *("--", "add", "Bridge", "br-int", "mirrors", "@mirror"),
    )
    try:
        # Cached flows do not always follow a change of mirrors.
        load.purge(node)
        yield
    finally:
        node.vsctl("clear", "Bridge", "br-int", "mirrors")
        load.purge(node)


def device(vm):
    return f"tap{vm.port_id[:11]}"


@contextlib.contextmanager
def port_pair_groups(cloud, appliances):
    with contextlib.ExitStack() as made:
        groups = []
        for vm in appliances:
            pair = made.enter_context(
                resource(
                    cloud, "/sfc/port_pairs", ingress=vm.port_id, egress=vm.port_id
                )
            )
            groups.append(
                made.enter_context(
                    resource(cloud, "/sfc/port_pair_groups", port_pairs=[pair])
                )
            )
        yield groups


@contextlib.contextmanager
def chained(cloud, groups, source, address):
    node = cloud.lab.node(source.node)

    def steering():
        return sum("group:" in flow for flow in switch.flows(node, "table=0"))

    traffic = {
        "logical_source_port": source.port_id,
        "destination_ip_prefix": f"{address}/32",
    }
    with resource(cloud, "/sfc/flow_classifiers", **traffic) as classifier:
        chain = {"port_pair_groups": groups, "flow_classifiers": [classifier]}
        with resource(cloud, "/sfc/port_chains", **chain):
            assert holds(lambda: steering() == len(groups))
            switch.settle(node)
            yield
        assert holds(lambda: not steering())
