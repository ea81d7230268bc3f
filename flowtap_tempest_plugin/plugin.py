"""Tell Tempest of FlowTap's tests, options and clients."""

from pathlib import Path
from typing import Any

from oslo_config import cfg
from tempest import config as tempest_config
from tempest.test_discover import plugins

from flowtap_tempest_plugin import config


class FlowTapTempestPlugin(plugins.TempestPlugin):
    def load_tests(self) -> tuple[str, str]:
        package = Path(__file__).resolve().parent
        return str(package / "tests"), str(package.parent)

    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opt(config.AVAILABLE, group="service_available")
        tempest_config.register_opt_group(conf, config.GROUP, config.OPTIONS)

    def get_opt_lists(self) -> list[tuple[str, list[cfg.Opt]]]:
        return [
            ("service_available", [config.AVAILABLE]),
            (config.GROUP.name, config.OPTIONS),
        ]

    def get_service_clients(self) -> list[dict[str, Any]]:
        return [
            {
                "name": "flowtap",
                "service_version": "flowtap",
                "module_path": "flowtap_tempest_plugin.clients",
                "client_names": [
                    "AlertsClient",
                    "ContractsClient",
                    "MembersClient",
                    "MonitorsClient",
                    "PoliciesClient",
                ],
                # FlowTap is a part of Neutron's API.
                **tempest_config.service_client_config("network"),
            }
        ]
