"""The Ansible module for contracts."""

from ..module_utils.start import start

DOCUMENTATION = """
module: contract
short_description: Manage a FlowTap contract
description: A contract copies, redirects or isolates a port's traffic.
extends_documentation_fragment: flowtap.cloud.options.contract
"""
EXAMPLES = """
- flowtap.cloud.contract:
    name: http
    src_port: web
    monitor: ids
    flow: tcp; tp_dst = 80
    wait: true
"""
RETURN = """
contract:
  description: Its attributes as in the REST API, or null if it does not exist.
  returned: always
  type: dict
"""

if __name__ == "__main__":
    start("contract")
