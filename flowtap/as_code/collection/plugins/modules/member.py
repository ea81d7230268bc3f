"""The Ansible module for a monitor's members."""

from ..module_utils.start import start

DOCUMENTATION = """
module: member
short_description: Manage a member of a FlowTap monitor
description: A member is one appliance, and is known by its monitor and its port.
extends_documentation_fragment: flowtap.cloud.options.member
"""
EXAMPLES = """
- flowtap.cloud.member:
    monitor: ids
    port: sensor
    weight: 2
"""
RETURN = """
member:
  description: Its attributes as in the REST API, or null if it does not exist.
  returned: always
  type: dict
"""

if __name__ == "__main__":
    start("member")
