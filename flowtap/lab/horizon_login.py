"""Let only those log in to a lab's Horizon who have been told its password.

Keystone's passwords are well known, and any user of the machine can reach Horizon.
"""

import hmac
from typing import Any

from django.conf import settings
from openstack_auth.plugin.password import PasswordPlugin

from flowtap.lab import layout


class LabPassword(PasswordPlugin):  # type: ignore[misc]
    def get_plugin(self, password: str | None = None, **login: Any) -> Any:
        given, right = (password or "").encode(), settings.FLOWTAP_LAB_PASSWORD.encode()
        is_right = hmac.compare_digest(given, right)
        # Keystone refuses the other, so that Horizon shows its usual error.
        return super().get_plugin(
            password=layout.PASSWORD if is_right else "wrong", **login
        )
