"""The L2 agent extension: where neutron-openvswitch-agent calls FlowTap."""

import functools
from typing import Any

from neutron_lib.agent import l2_extension
from neutron_lib.callbacks import events, priority_group, registry, resources
from neutron_lib.plugins.ml2 import ovs_constants
from neutron_lib.utils import net
from oslo_config import cfg
from oslo_log import log as logging

from flowtap_agent import config
from flowtap_agent.agent import Agent
from flowtap_agent.compile.pipeline import COOKIE
from flowtap_agent.neutron_private import openflow_app, project_of, run_as_root
from flowtap_agent.ovs import restart
from flowtap_agent.ovs import settings as ovs_settings
from flowtap_agent.ovs.backend import OvsBackend
from flowtap_agent.ovs.doorway import Doorway
from flowtap_agent.ovs.ports import WAITING, IntegrationBridge
from flowtap_agent.switch.answers import Answers
from flowtap_agent.sync.arrivals import Arrivals
from flowtap_agent.sync.state import State
from flowtap_agent.sync.transport import Rpc

LOG = logging.getLogger(__name__)

_PATIENCE_SECONDS = 0.5


class FlowTapExtension(l2_extension.L2AgentExtension):
    def __init__(self) -> None:
        # Neutron makes its extensions before its first flow, and starts them after.
        try:
            if "OVS" in cfg.CONF:
                restart.guard(cfg.CONF.OVS.integration_bridge)
        except Exception as error:
            # After any other exception it would go on without us, and delete our flows.
            LOG.exception("FlowTap cannot guard the closed ports, so the agent ends")
            raise SystemExit(1) from error

    def consume_api(self, agent_api: Any) -> None:
        self._agent_api = agent_api

    def initialize(self, connection: Any, driver_type: str) -> None:
        if driver_type != ovs_constants.EXTENSION_DRIVER_TYPE:
            raise RuntimeError(
                f"FlowTap needs the Open vSwitch agent, and this one is {driver_type}"
            )
        cfg.CONF.register_opts(config.OPTIONS, config.GROUP)
        options, settings = cfg.CONF.flowtap, ovs_settings.read(cfg.CONF)
        if options.udp_port == cfg.CONF.AGENT.vxlan_udp_port:
            raise RuntimeError(
                "[flowtap] udp_port must differ from [agent] vxlan_udp_port, or "
                "tenants' networks and FlowTap's channels would share their numbers"
            )

        bridge = self._agent_api.request_int_br()
        bridge.set_agent_uuid_stamp(COOKIE)
        ovsdb = IntegrationBridge(bridge)
        ports, marks = ovsdb.read().by_id, ovsdb.marks()
        waiting = [id for id, port in ports.items() if marks.get(port.name) == WAITING]
        self._arrivals = Arrivals(ovsdb.guarded(), waiting)
        self._state = State(self._arrivals)
        self._backend = OvsBackend(ovsdb, settings, self._state)
        agent = Agent(
            settings,
            options,
            self._state,
            backend=self._backend,
            ovsdb=ovsdb,
            app=openflow_app(bridge),
            answers=Answers(cfg.CONF.OVS.of_listen_address, options.answer_port),
            run=functools.partial(run_as_root, log_failure=False),
            transport=Rpc(options.rpc_timeout),
            keep_guarded=ovsdb.keep_guarded,
        )
        self._enforcer, self._link = agent.enforcer, agent.link
        ovsdb.watch(self._enforcer.ports_changed)
        self._doorway = Doorway(
            agent.connector,
            self._backend.mute,
            self._state,
            self._link.wake,
            self._enforcer.ports_changed,
        )
        ovsdb.before_wiring(self._doorway.port_plugged)
        agent.listen(connection)
        if not hasattr(l2_extension.L2AgentExtension, "handle_switch_restart"):
            # Neutron 28 only publishes an event. Go first, as in later releases.
            registry.subscribe(
                lambda *_, **__: self.handle_switch_restart(),
                resources.AGENT,
                events.OVS_RESTARTED,
                priority_group.PRIORITY_DEFAULT - 1,
            )

        # The ports that are here now are covered by the first check-in.
        self._asked = {p.port_id: p.ofport for p in ports.values() if p.wired}
        agent.start()

    def handle_port(self, context: Any, data: dict[str, Any]) -> None:
        """Put the port's contracts in place, or hold it, before Neutron goes on.

        Neutron has wired the port and has yet to give it a firewall, so this must
        neither raise nor wait long.
        """
        port_id, ofport = data["port_id"], data["vif_port"].ofport
        secured = data.get("port_security_enabled") and not net.is_port_trusted(data)
        self._state.port_bound(port_id, bool(secured))
        if self._asked.get(port_id) != ofport:
            self._asked[port_id] = ofport
            if self._is_guarded(port_id):
                self._arrivals.ask(port_id, _PATIENCE_SECONDS, self._link.wake)
            else:
                self._doorway.let_in(port_id, ofport)
        elif self._enforcer.has_in_place(port_id, self._backend.is_unchanged):
            # Neutron handles every port when it starts, and to converge for each would
            # take time that grows with the square of their number.
            return
        self._ports_changed()

    def _is_guarded(self, port_id: str) -> bool:
        project_id = project_of(self._agent_api, port_id)
        is_intercepted = self._state.is_intercepted(port_id)
        return is_intercepted or not project_id or project_id in self._arrivals.guarded

    def delete_port(self, context: Any, data: dict[str, Any]) -> None:
        self._asked.pop(data["port_id"], None)
        if "vif_port" in data:
            # It was plugged anew, and is wired already. `handle_port` comes next.
            return
        self._arrivals.forget(data["port_id"])
        self._state.port_released(data["port_id"])
        self._ports_changed()

    def _ports_changed(self) -> None:
        if self._state.is_idle():
            self._enforcer.ports_changed()
        else:
            self._enforcer.converge()

    def handle_switch_restart(self) -> None:
        self._enforcer.converge()
