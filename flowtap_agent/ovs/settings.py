"""What the options of Neutron's agent mean for the flows."""

from neutron_lib.plugins import utils as plugin_utils
from neutron_lib.plugins.ml2 import ovs_constants
from neutron_lib.utils import helpers
from oslo_config import cfg

from flowtap_agent.compile.topology import Firewall, Settings
from flowtap_agent.neutron_private import firewall_of


def read(conf: cfg.ConfigOpts) -> Settings:
    return Settings(
        conf.host,
        conf.flowtap.local_ip or conf.OVS.local_ip,
        _firewall(conf),
        conf.AGENT.explicitly_egress_direct,
        conf.AGENT.enable_distributed_routing,
        _uplinks(conf),
        kernel=conf.OVS.datapath_type == ovs_constants.OVS_DATAPATH_SYSTEM,
    )


def _uplinks(conf: cfg.ConfigOpts) -> dict[str | None, str]:
    uplinks: dict[str | None, str] = {None: conf.OVS.int_peer_patch_port}
    for network, bridge in helpers.parse_mappings(conf.OVS.bridge_mappings).items():
        prefix = ovs_constants.PEER_INTEGRATION_PREFIX
        uplinks[network] = plugin_utils.get_interface_name(bridge, prefix=prefix)
    return uplinks


def _firewall(conf: cfg.ConfigOpts) -> Firewall:
    options = conf.SECURITYGROUP
    if not options.enable_security_group:
        return Firewall.NONE
    return firewall_of(options.firewall_driver or "noop")
