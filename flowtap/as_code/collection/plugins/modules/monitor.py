"""The Ansible module for monitors."""

from ..module_utils.start import start

DOCUMENTATION = """
module: monitor
short_description: Manage a FlowTap monitor
description: A monitor is a pool of appliances that contracts send to.
extends_documentation_fragment: flowtap.cloud.options.monitor
"""
EXAMPLES = """
- flowtap.cloud.monitor:
    name: waf
    mode: inline
"""
RETURN = """
monitor:
  description: Its attributes as in the REST API, or null if it does not exist.
  returned: always
  type: dict
"""

if __name__ == "__main__":
    start("monitor")
