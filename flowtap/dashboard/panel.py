"""The two entries in Horizon's sidebar, and who sees them."""

import logging
from typing import Any

import horizon
from django.utils.translation import gettext_lazy as _
from openstack_dashboard.api import neutron

from flowtap.client.api import EXTENSION
from flowtap.dashboard import api

LOG = logging.getLogger(__name__)


class _Panel(horizon.Panel):
    permissions = ("openstack.services.network",)

    def allowed(self, context: Any) -> bool:
        request = context["request"]
        if not (super().allowed(context) and request.user.has_perms(self.permissions)):
            return False
        try:
            return bool(neutron.is_extension_supported(request, EXTENSION))
        except api.FAILURES as error:
            # Every page of Horizon asks, and none may fail for our sake.
            LOG.warning("Hiding FlowTap, as Neutron lists no extensions: %s", error)
            return False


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
