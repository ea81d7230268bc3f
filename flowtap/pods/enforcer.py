"""One pass: judge the world by the policy, and make the node's stacks follow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from flowtap.model.rules import Mode
from flowtap.pod_sync import Announcement, Resident
from flowtap.pods import machine
from flowtap.pods.compile.memo import Memo
from flowtap.pods.compile.node import Inputs, Node, Standing
from flowtap.pods.judgement import Judge
from flowtap.pods.members import Members
from flowtap.pods.policy import PolicyFiles
from flowtap.pods.stack import Stack
from flowtap.pods.tunnel import Tunnel
from flowtap.pods.world import Arrival, Source, Spliced, World
from ftc.compile.verdict import Verdict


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
        judge: Judge,
        stack: Stack,
        tunnel: Tunnel | None,
        members: Members,
    ) -> None:
        self._node, self._source, self._policy = node, source, policy
        self._stack, self._tunnel, self._members = stack, tunnel, members
        self._announced: Announcement | None = None
        self._judge, self._memo = judge, Memo()
        self.in_force: InForce | None = None

    def enforce(self, spliced: Mapping[int, Spliced]) -> None:
        """Until there is a verdict, what an earlier daemon has written stays."""
        tables = self._policy.program.datasource_tables
        arrivals = _arrivals(spliced.values())
        world = self._source.world(arrivals, tables)
        if world is None or (judgement := self._judge.judge(world)) is None:
            return
        said = judgement.said
        nodes = {}
        if tunnel := self._tunnel:
            nodes = {n: each for n, each in world.nodes.items() if tunnel.reaches(each)}
            tunnel.follow(nodes)
        nodes[self._node] = own = self._announcement(spliced.values(), arrivals, world)
        self._members.assign(self._node, world, said, nodes)
        # That may have taken tags away.
        nodes[self._node] = own = replace(own, members=self._members.announced())
        inputs = Inputs(
            *(self._node, world, said, judgement.pods, spliced.values(), nodes),
            *(machine.addresses(), self._policy.mode is Mode.AUDIT),
        )
        node = Node(inputs, self._memo)
        self._stack.write(node.contents)
        self.in_force = InForce(world, said, spliced, node.standings, nodes)
        if own != self._announced:
            self._source.announce(own)
            self._announced = own

    def _announcement(
        self, spliced: Collection[Spliced], arrivals: list[Arrival], world: World
    ) -> Announcement:
        networks = {each.arrival.uid: each.network for each in reversed(list(spliced))}
        pods = {}
        for arrival in arrivals:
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
