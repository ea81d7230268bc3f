"""The two entries in Horizon's sidebar, and who sees them."""

import logging
import time
from typing import Any

import horizon
import openstack.exceptions
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from flowtap.client.api import EXTENSION
from flowtap.dashboard import api

LOG = logging.getLogger(__name__)

_FRESH_SECONDS = 60
# By endpoint: when it last answered, and whether it had the extension.
_ANSWERS: dict[str, tuple[float, bool]] = {}


def _is_offered(request: HttpRequest) -> bool:
    """Every page of Horizon asks, so none may be slowed or fail for our sake."""
    endpoint = api.login(request).endpoints.get("network")
    if endpoint is None:
        return False
    when, offered = _ANSWERS.get(endpoint, (None, False))
    if when is None or time.monotonic() - when > _FRESH_SECONDS:
        try:
            answer = api.connection(request).network.get(f"/extensions/{EXTENSION}")
            if answer.status_code != 404:
                openstack.exceptions.raise_from_response(answer)
        except api.FAILURES as error:
            LOG.warning("Neutron did not say whether it has FlowTap: %s", error)
        else:
            offered = answer.ok
            _ANSWERS[endpoint] = time.monotonic(), offered
    return offered


class _Panel(horizon.Panel):
    permissions = ("openstack.services.network",)

    def allowed(self, context: Any) -> bool:
        return bool(super().allowed(context)) and _is_offered(context["request"])


class FlowTap(_Panel):
    name = _("FlowTap")
    slug = "flowtap"
    urls = "urls"
    policy_rules = (("flowtap", "get_flowtap"),)


class Monitors(_Panel):
    name = _("FlowTap Monitors")
    slug = "flowtap_monitors"
    urls = "admin_urls"
    policy_rules = (("flowtap", "context_is_admin"),)
