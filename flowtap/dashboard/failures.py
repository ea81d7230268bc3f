"""Say why a call to the cloud failed.

Horizon's own handler takes every HTTP error of openstacksdk for a lack of rights.
"""

import http
import logging

from django.utils.translation import gettext as _
from horizon.exceptions import NotAuthenticated
from openstack import exceptions

from flowtap.client.api import ExtensionMissing

LOG = logging.getLogger(__name__)


def stale() -> str:
    return str(_("It has been changed since you opened this form. Open it again."))


def explain(error: Exception) -> str:
    """Sends the user to the login page instead if their token is no longer good."""
    if isinstance(error, ExtensionMissing | exceptions.ResourceFailure):
        return str(error)
    if isinstance(error, exceptions.HttpException) and error.status_code:
        if error.status_code == http.HTTPStatus.UNAUTHORIZED:
            raise NotAuthenticated from error
        if error.status_code == http.HTTPStatus.PRECONDITION_FAILED:
            return stale()
        if error.status_code < http.HTTPStatus.INTERNAL_SERVER_ERROR:
            return str(error.details)
    elif isinstance(error, exceptions.NotFoundException):  # The client's own.
        return str(error.message)
    # The error may name the operator's internal addresses.
    LOG.warning("A call to the cloud failed: %s", error)
    return str(_("The network service did not answer. Try again later."))
