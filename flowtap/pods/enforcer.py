"""One pass: judge the world by the policy, and make the node's stacks follow."""

import dataclasses
import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from flowtap.model.rules import Mode
from flowtap.pod_sync import Announcement, Resident
from flowtap.pods import machine
from flowtap.pods.compile.node import Inputs, Node, Standing
from flowtap.pods.members import Members
from flowtap.pods.policy import PolicyFiles
from flowtap.pods.stack import Stack
from flowtap.pods.tunnel import Tunnel
from flowtap.pods.world import Arrival, Source, Spliced, World
from ftc.compile import verdict
from ftc.compile.verdict import Verdict
from ftc.errors import FtcError

LOG = logging.getLogger(__name__)

# A policy may read the clock.
_VERDICT_SECONDS = 30


@dataclass(frozen=True)
class InForce:
    """What the last pass has written."""

    world: World
    said: Verdict
    spliced: Mapping[int, Spliced]
    standings: Mapping[int, Standing]
    #: This node, and those that its tunnel reaches.
    nodes: Mapping[str, Announcement]


class Enforcer:
    def __init__(
        self,
        node: str,
        source: Source,
        policy: PolicyFiles,
        stack: Stack,
        tunnel: Tunnel | None,
        members: Members,
    ) -> None:
        self._node, self._source, self._policy = node, source, policy
        self._stack, self._tunnel, self._members = stack, tunnel, members
        self._announced: Announcement | None = None
        self._judged: tuple[object, object] = None, None
        self._judged_at = 0.0
        self._last: tuple[Verdict, World] | None = None
        #: Why the last verdict is not of the present world.
        self.trouble = "Kubernetes has not been read yet"
        self.in_force: InForce | None = None

    def enforce(self, spliced: Mapping[int, Spliced]) -> None:
        """Until there is a verdict, what an earlier daemon has written stays."""
        tables = self._policy.program.datasource_tables
        world = self._source.world(_arrivals(spliced.values()), tables)
        if world is None:
            return
        self._judge(world)
        if self._last is None:
            return
        said, judged = self._last
        if self.trouble:
            said = _without_departed(said, judged, world)
        nodes = {}
        if tunnel := self._tunnel:
            nodes = {n: each for n, each in world.nodes.items() if tunnel.reaches(each)}
            tunnel.follow(nodes)
        nodes[self._node] = self._announcement(spliced.values(), world)
        self._members.assign(self._node, world, said, nodes)
        nodes[self._node] = own = self._announcement(spliced.values(), world)
        inputs = Inputs(
            *(self._node, world, said, judged.pods, spliced.values(), nodes),
            *(machine.addresses(), self._policy.mode is Mode.AUDIT),
        )
        node = Node(inputs)
        self._stack.write(node.contents)
        self.in_force = InForce(world, said, spliced, node.standings, nodes)
        if own != self._announced:
            self._source.announce(own)
            self._announced = own

    def _judge(self, world: World) -> None:
        program = self._policy.program
        is_fresh = time.monotonic() < self._judged_at + _VERDICT_SECONDS
        if is_fresh and program is self._judged[0] and world.facts == self._judged[1]:
            if self._last and not self.trouble:
                self._last = self._last[0], world
            return
        self._judged, self._judged_at = (program, world.facts), time.monotonic()
        try:
            said = self._policy.decide(verdict.without_cloud(program, world.facts))
        except FtcError as error:
            if str(error) != self.trouble:
                LOG.error("The last verdict stays, and new pods wait: %s", error)
            self.trouble = str(error)
            return
        old = self._last[0].warnings if self._last else ()
        for warning in sorted(set(said.warnings) - set(old)):
            LOG.warning("%s", warning)
        self._last, self.trouble = (said, world), ""

    def _announcement(self, spliced: Collection[Spliced], world: World) -> Announcement:
        networks = {each.arrival.uid: each.network for each in reversed(list(spliced))}
        pods = {}
        for arrival in _arrivals(spliced):
            pod = world.pods.get(arrival.uid)
            network = "" if pod and pod.held_by else networks[arrival.uid]
            pods[arrival.uid] = Resident(arrival.addresses, network)
        ends = (self._tunnel.address, self._tunnel.key) if self._tunnel else ("", "")
        return Announcement(*ends, pods, self._members.announced())


def _arrivals(spliced: Collection[Spliced]) -> list[Arrival]:
    """One for each pod, with the addresses of all its interfaces."""
    found: dict[str, Arrival] = {}
    for each in spliced:
        new = each.arrival
        if old := found.get(new.uid):
            new = old._replace(addresses=old.addresses + new.addresses)
        found[new.uid] = new
    return list(found.values())


def _without_departed(said: Verdict, then: World, now: World) -> Verdict:
    """Whoever gets a pod's address next must not get its service too."""
    gone = {
        address
        for uid, pod in then.pods.items()
        for address in pod.addresses
        if uid not in now.pods or address not in now.pods[uid].addresses
    }
    books = {
        owner: {
            name: tuple(text for text in texts if text not in gone)
            for name, texts in sets.items()
        }
        for owner, sets in said.books.items()
    }
    return dataclasses.replace(said, books=books)
