"""What all of FlowTap's Tempest tests start from."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from tempest import config, test
from tempest.common import utils

from flowtap_tempest_plugin.clients import Body
from flowtap_tempest_plugin.tests.actor import Actor

CONF = config.CONF

T = TypeVar("T")


class FlowTapTest(test.BaseTestCase):
    credentials: list[Any] = ["primary"]
    _networks: dict[str, str]

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not (CONF.service_available.neutron and CONF.service_available.flowtap):
            raise cls.skipException("[service_available] lacks neutron or flowtap")
        if not utils.is_extension_enabled("flowtap", "network"):
            raise cls.skipException("The flowtap extension is not enabled")

    @classmethod
    def setup_credentials(cls) -> None:
        # Tests make their own networks.
        cls.set_network_resources()
        super().setup_credentials()

    @classmethod
    def resource_setup(cls) -> None:
        super().resource_setup()
        cls._networks = {}

    @classmethod
    def _network_of(cls, manager: Any) -> str:
        """Networks are slow to make, so a class's tests share one for each project."""
        maker = Actor(manager, cls.addClassResourceCleanup)
        if maker.project_id not in cls._networks:
            cls._networks[maker.project_id] = maker.network()
        return cls._networks[maker.project_id]

    def setUp(self) -> None:
        super().setUp()
        self.user = self.actor(self.os_primary)

    def actor(self, manager: Any) -> Actor:
        return Actor(manager, self.addCleanup, lambda: self._network_of(manager))

    def assert_has(self, resource: Body, **expected: Any) -> None:
        self.assertEqual(expected, {key: resource[key] for key in expected})

    def assert_refused(
        self,
        error: type[Exception] | tuple[type[Exception], ...],
        cause: str,
        call: Callable[..., Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """The call fails in that way, with a message that names the cause."""
        self.assertIn(cause, str(self.assertRaises(error, call, *args, **kwargs)))

    def wait_for(self, what: str, look: Callable[[], T], good: Callable[[T], Any]) -> T:
        deadline = time.monotonic() + CONF.network.build_timeout
        while not good(seen := look()):
            if time.monotonic() > deadline:
                self.fail(
                    f"Waited {CONF.network.build_timeout} s for {what}; last saw {seen}"
                )
            time.sleep(CONF.network.build_interval)
        return seen
