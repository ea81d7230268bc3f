"""``flowtap-edge run``: follow the server, for as long as the process lives."""

import time
from pathlib import Path
from typing import NoReturn

import msgspec
from keystoneauth1 import exceptions
from keystoneauth1.adapter import Adapter
from oslo_config import cfg
from oslo_log import log

from flowtap import edge_sync, files, service_login
from flowtap.collector import collector_paused
from flowtap.edge import devices, metrics
from flowtap.edge.bgp import Bird
from flowtap.edge.errors import EdgeError
from flowtap.edge.shard import Identity, Shard
from flowtap.edge.tables import Size
from flowtap.edge.wire import Wire
from flowtap.edge_sync import Answer, Call
from flowtap.model.contract import FailureMode

LOG = log.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS, _SWEEP_SECONDS = 0.3, 1, 20


def claim(state_path: Path) -> None:
    if not files.claim(state_path, 0o755):
        raise EdgeError(f"a shard is running with {state_path}. Stop it")


class Daemon:
    """A fault in its configuration is found before the wire is touched."""

    def __init__(self, conf: cfg.ConfigOpts, outside: str, inside: str) -> None:
        options, state = conf.edge, Path(conf.edge.state_path)
        if (neutron := service_login.neutron(conf)) is None:
            raise EdgeError(
                "[service_auth] needs an auth_type. Is --config-file right?"
            )
        self._neutron: Adapter = neutron
        claim(state)
        self._closed = state / "fails-closed"
        self._wire = Wire(options.flows, *devices.indexes(outside, inside))
        self._wire.configure(
            vlan_id=options.vlan_id,
            tcp_life=options.tcp_timeout,
            udp_life=options.udp_timeout,
            doubt_rate=options.doubt_rate,
        )
        socket = options.bird_socket
        self._bird = Bird(Path(socket), state / "routes.conf") if socket else None
        me = Identity(options.name, conf.host, options.stale_after, bool(socket))
        self._shard = Shard(me, self._wire)
        if options.metrics_port:
            metrics.serve(options.metrics_address, options.metrics_port, self._shard)
        devices.prepare(outside, inside)
        # With no program nothing crosses, as an edge that fails closed must have it.
        if not (self._wire.is_attached or self._closed.exists()):
            self._wire.swap(self._wire.prepare(Size(0, 0)))
        self._announced: object = None
        self._trouble = ""

    def run(self) -> NoReturn:
        sweep_at = 0.0
        while True:
            with collector_paused():
                pause = self._exchange()
            self._announce()
            if time.monotonic() >= sweep_at:
                self._wire.forget_idle_flows()
                sweep_at = time.monotonic() + _SWEEP_SECONDS
            time.sleep(pause)

    def _exchange(self) -> float:
        """Returns how long to wait."""
        shard = self._shard
        call, before = shard.call(), shard.mode
        try:
            answer = self._ask(call)
        except (exceptions.ClientException, msgspec.DecodeError) as error:
            refusal = _refusal(error)
            if shard.last and refusal.get("type") == "FlowTapEdgeNotFound":
                LOG.warning("The edge was deleted, so the wire passes everything")
                shard.release()
                self._closed.unlink(missing_ok=True)
            trouble = refusal.get("message", str(error))
            if trouble != self._trouble:
                LOG.error("The tables stay as they are. Neutron: %s", trouble)
            self._trouble = trouble
            return _RETRY_SECONDS
        self._trouble = ""
        shard.hear(call, answer)
        if answer.failure_mode is FailureMode.OPEN:
            self._closed.unlink(missing_ok=True)
        elif not self._closed.exists():
            self._closed.touch()
        if shard.mode and shard.mode != before:
            LOG.info("All rules are in force, in the mode %s", shard.mode)
        return 0 if shard.is_in_a_hurry else _POLL_SECONDS

    def _ask(self, call: Call) -> Answer:
        response = self._neutron.post(
            f"/v2.0/{edge_sync.API_PATH}",
            data=msgspec.json.encode(call),
            headers={"Content-Type": "application/json"},
            log=False,
        )
        return msgspec.json.decode(response.content, type=Answer)

    def _announce(self) -> None:
        bird, shard = self._bird, self._shard
        if not (bird and shard.last and shard.mode) or bird.is_busy:
            return
        state = shard.wall.revision, shard.last.shards
        if state != self._announced or bird.has_failed:
            self._announced = state
            bird.announce(shard.routes())


def _refusal(error: Exception) -> dict[str, str]:
    """Neutron's own words, which a proxy's error does not have."""
    try:
        return dict(error.response.json()["NeutronError"])  # type: ignore[attr-defined]
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
