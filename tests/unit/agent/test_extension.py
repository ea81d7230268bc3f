import pytest
from neutron.agent.l2.l2_agent_extensions_manager import L2AgentExtensionsManager
from neutron.conf.plugins.ml2.drivers import ovs_conf
from oslo_config import cfg

from flowtap_agent.ovs import restart


def test_the_agent_does_not_go_on_without_an_extension_that_failed(monkeypatch):
    def guard(bridge_name):
        raise TimeoutError("OVSDB is not answering")

    conf = cfg.ConfigOpts()
    ovs_conf.register_ovs_agent_opts(conf)
    conf.register_opt(cfg.ListOpt("extensions", default=["flowtap"]), "agent")
    monkeypatch.setattr(cfg, "CONF", conf)
    monkeypatch.setattr(restart, "guard", guard)
    with pytest.raises(SystemExit):
        L2AgentExtensionsManager(conf)
