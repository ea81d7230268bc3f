"""All that one node's maps are to hold, and how each of its pods then stands."""

import enum
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from flowtap.model import rules
from flowtap.model.contract import UNINSPECTED, Direction
from flowtap.model.rules.connections import DNS, TCP, UDP
from flowtap.pod_sync import Announcement, Member
from flowtap.pods import layout
from flowtap.pods.compile import chains, choice, filters, fronts, permits
from flowtap.pods.compile.chains import Stage
from flowtap.pods.compile.contents import Contents, Entries
from flowtap.pods.compile.memo import Memo
from flowtap.pods.layout import Deed, PeerKind, Role
from flowtap.pods.world import Front, Spliced, World
from ftc.compile.verdict import Verdict


class State(enum.StrEnum):
    ACTIVE = "ACTIVE"
    UNSELECTED = "UNSELECTED"
    CLOSED = "CLOSED"
    DOWN = "DOWN"
    ERROR = "ERROR"


@dataclass
class Standing:
    state: State
    stages: tuple[Stage, ...] = ()
    details: list[str] = field(default_factory=list)
    #: By the number of a stage, the node of its member.
    members: dict[int, str] = field(default_factory=dict)
    is_judged: bool = True


@dataclass(frozen=True)
class Inputs:
    node: str
    world: World
    said: Verdict
    #: The uids of the pods that the verdict knows of.
    judged: Collection[str]
    spliced: Collection[Spliced]
    #: This node, and those that its tunnel reaches.
    nodes: Mapping[str, Announcement]
    #: This machine's own addresses.
    hosts: Collection[str]
    is_audit: bool


class Node:
    def __init__(self, inputs: Inputs, memo: Memo) -> None:
        memo.begin_pass()
        self._in, self._memo, self.contents = inputs, memo, Contents()
        self._rules: set[int] = set()
        self._owners: set[str] = set()
        self._add_peers()
        #: By the pod's id.
        self.standings = {each.id: self._add_pod(each) for each in inputs.spliced}
        self._add_guests()
        for owner in self._owners:
            book = layout.id_of(owner)
            self.contents.books |= permits.of_no_ipv4(book)
            for name, texts in inputs.said.books.get(owner, {}).items():
                self.contents.books |= memo(permits.of_set, book, name, texts)
        fronts.add(self.contents, inputs.world.fronts, memo)

    def _add_peers(self) -> None:
        """Of two that claim an address, the later is believed."""
        inputs = self._in
        gateways = (each for pod in inputs.spliced for each in pod.gateways)
        self._add_peer([*inputs.world.hosts, *inputs.hosts, *gateways], PeerKind.HOST)
        for name, node in inputs.nodes.items():
            for uid, resident in node.pods.items() if name != inputs.node else ():
                pod = inputs.world.pods.get(uid)
                if pod and pod.node == name:
                    own = [a for a in pod.addresses if a in resident.addresses]
                    self._add_peer(own, PeerKind.REMOTE, resident.network, node.address)
        for each in inputs.spliced:
            network = inputs.nodes[inputs.node].pods[each.arrival.uid].network
            self._add_peer(
                each.addresses, PeerKind.LOCAL, network and each.network, pod=each.id
            )
        self._add_peer(layout.MIRRORS, PeerKind.MIRROR)

    def _add_peer(
        self,
        addresses: Collection[str],
        kind: PeerKind,
        network: str = "",
        node: str = "::",
        pod: int = 0,
    ) -> None:
        value = layout.PEER.pack(layout.address(node), pod, _number(network), kind)
        for address in addresses:
            self.contents.peers[layout.address(address)] = value

    def _add_pod(self, spliced: Spliced) -> Standing:
        uid = spliced.arrival.uid
        standing = self._standing(uid)
        stages = standing.stages
        if pod := self._in.world.pods.get(uid):
            self.contents.rules |= permits.of_probes(spliced.id, pod.probes)
        self._add_friends(spliced, pod.resolvers if pod else ())
        packed = [self._stage(spliced, standing, at) for at in range(len(stages))]
        network = self._in.nodes[self._in.node].pods[uid].network and spliced.network
        self.contents.pods[layout.NUMBER.pack(spliced.id)] = layout.POD.pack(
            spliced.id,
            _number(network),
            bytes.fromhex(spliced.mac.replace(":", "")),
            standing.state is not State.CLOSED,
            len(stages),
            any(stage.monitor for stage in stages),
            any(stage.rules for stage in stages),
            _own(spliced.addresses),
            b"".join(packed),
        )
        return standing

    def _add_friends(self, spliced: Spliced, resolvers: Collection[str]) -> None:
        roles: dict[str, int] = defaultdict(int)
        for address in spliced.gateways:
            roles[address] |= Role.GATEWAY
        for address in resolvers:
            roles[address] |= Role.RESOLVER
            for protocol in (UDP, TCP):
                backs = self._in.world.fronts.get(Front(address, protocol, DNS))
                for endpoint, _ in backs.endpoints if backs else ():
                    roles[endpoint] |= Role.BEHIND_RESOLVER
        for address, role in roles.items():
            key = layout.FRIEND_KEY.pack(layout.address(address), spliced.id)
            self.contents.friends[key] = layout.NUMBER.pack(role)

    def _standing(self, uid: str) -> Standing:
        inputs = self._in
        stages = chains.of(inputs.said.pods.get(uid, ()))
        reason = inputs.said.unserved_pods.get(uid, "")
        if uid not in inputs.world.pods:
            reason = "Kubernetes has no such pod"
        elif uid not in inputs.judged:
            reason = "the policy has yet to judge it"
        elif len(stages) > layout.STAGES:
            reason = f"its chain has {len(stages)} stages; the limit is {layout.STAGES}"
        elif uid not in inputs.said.ruleless_pods:
            if reason:
                return Standing(State.ERROR, stages, [reason])
            return Standing(State.ACTIVE if stages else State.UNSELECTED, stages)
        if inputs.is_audit:
            return Standing(State.ERROR, details=[reason])
        is_judged = uid in inputs.judged and uid in inputs.world.pods
        return Standing(State.CLOSED, details=[reason], is_judged=is_judged)

    def _stage(self, spliced: Spliced, standing: Standing, at: int) -> bytes:
        stage, id, book, is_audit = standing.stages[at], 0, 0, False
        if stage.rules:
            id, entries = self._memo(_of_rules, stage.rules)
            if id not in self._rules:
                self._rules.add(id)
                self.contents.rules |= entries
            self._owners.add(stage.owner)
            book = layout.id_of(stage.owner)
            is_audit = chains.parsed(stage.rules).mode is rules.Mode.AUDIT
        ids = [0, 0]
        for way, direction in enumerate((Direction.EGRESS, Direction.INGRESS)):
            if stage.taps:
                ids[way], entries, excess = filters.of(stage.taps, direction)
                self.contents.matches |= entries
                if excess and excess not in standing.details:
                    standing.state = State.ERROR
                    standing.details.append(excess)
        monitor = _number(f"{stage.mode} {stage.monitor}") if stage.monitor else 0
        node, channel = layout.NOWHERE, 0
        if monitor:
            node, channel = self._choose(spliced, standing, at, monitor)
        return layout.STAGE.pack(
            id,
            book,
            *ids,
            node,
            monitor,
            channel,
            stage.deed,
            is_audit,
            stage.fails_open,
        )

    def _choose(
        self, spliced: Spliced, standing: Standing, at: int, monitor: int
    ) -> tuple[bytes, int]:
        """Frames are taken back from all candidates, so that a move loses none."""
        inputs, stage, chosen = self._in, standing.stages[at], (layout.NOWHERE, 0)
        for name in reversed(choice.candidates(inputs.node, stage, inputs.nodes)):
            member = inputs.nodes[name].members[stage.monitor]
            if not (channel := _channel(member, spliced.arrival.uid)):
                continue
            is_here = name == inputs.node
            node = (
                layout.NOWHERE
                if is_here
                else layout.address(inputs.nodes[name].address)
            )
            if stage.deed is Deed.REDIRECT:
                key = layout.CHANNEL_KEY.pack(node, channel)
                value = layout.CHANNEL.pack(layout.NOWHERE, spliced.id, monitor)
                self.contents.channels[key] = value
            if member.is_running:
                chosen, standing.members[at] = (node, channel), name
        if at not in standing.members:
            if standing.state is State.ACTIVE:
                standing.state = State.DOWN
            detail = f"the {stage.mode} monitor {stage.monitor} has no member for it"
            if stage.deed is Deed.REDIRECT:
                detail += (
                    f". {UNINSPECTED}"
                    if stage.fails_open
                    else ", so its frames are dropped"
                )
            standing.details.append(detail)
        return chosen

    def _add_guests(self) -> None:
        """The other nodes' pods that a member here serves."""
        inputs = self._in
        for member in inputs.nodes[inputs.node].members.values():
            for uid in member.tags:
                pod = inputs.world.pods.get(uid)
                if pod and pod.node != inputs.node and pod.node in inputs.nodes:
                    key = layout.CHANNEL_KEY.pack(layout.NOWHERE, _channel(member, uid))
                    node = layout.address(inputs.nodes[pod.node].address)
                    self.contents.channels[key] = layout.CHANNEL.pack(node, 0, 0)


@functools.lru_cache(maxsize=1024)
def _number(name: str) -> int:
    return layout.id_of(name) >> 32 | 1 if name else 0


def _channel(member: Member, uid: str) -> int:
    tag = member.tags.get(uid, 0)
    is_sound = 0 < tag < 1 << layout.TAG_BITS and 0 <= member.slot < layout.SLOTS
    return member.slot << layout.TAG_BITS | tag if is_sound else 0


def _own(addresses: tuple[str, ...]) -> bytes:
    """The first of each family leads."""
    ipv4 = [a for a in addresses if ":" not in a] or ["::"]
    ipv6 = [a for a in addresses if ":" in a] or ["::"]
    return b"".join(map(layout.address, (ipv4[0], ipv6[0], *ipv4[1:], *ipv6[1:])))


def _of_rules(text: str) -> tuple[int, Entries]:
    id = layout.id_of(text)
    return id, permits.of_rules(id, chains.parsed(text))
