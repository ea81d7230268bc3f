"""The world of one machine without Kubernetes, made of what its runtime has said."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from flowtap.pod_sync import Alert, Announcement, Link
from flowtap.pods import machine
from flowtap.pods.world import Arrival, Backs, Front, Pod, World
from ftc.language import schema
from ftc.language.values import Row


class Standalone:
    problems: Sequence[str] = ()

    def __init__(self, node: str) -> None:
        self._node = node

    def world(self, arrivals: Collection[Arrival], tables: Collection[str]) -> World:
        inherited = machine.name_servers()
        facts: dict[str, list[Row]] = defaultdict(list)
        fronts: dict[Front, Backs] = {}
        pods, hosts = {}, machine.addresses()
        for each in arrivals:
            resolvers = each.resolvers or inherited
            whose = each.uid, each.namespace, each.name, self._node
            pods[each.uid] = Pod(*whose, each.addresses, resolvers=resolvers)
            facts[schema.PODS].append((*whose, next(iter(each.addresses), "None")))
            facts[schema.POD_IPS] += [(each.uid, address) for address in each.addresses]
            facts["kubernetes:pod_labels"] += [
                (each.uid, *pair) for pair in each.labels
            ]
            fronts |= _fronts(each, hosts)
        facts["kubernetes:nodes"] = [(self._node,)]
        return World(pods, {t: facts[t] for t in schema.CLUSTER_TABLES}, fronts)

    def announce(self, announcement: Announcement) -> None:
        """There is no other node."""

    def report(self, alerts: Sequence[Alert], links: Sequence[Link]) -> None:
        """The log directory has them."""


def _fronts(arrival: Arrival, hosts: set[str]) -> dict[Front, Backs]:
    return {
        front._replace(address=host): Backs(((own, port),))
        for front, port in arrival.published
        for host in hosts
        if front.address in ("", "0.0.0.0", "::", host)
        for own in arrival.addresses
        if (":" in own) == (":" in host)
    }
