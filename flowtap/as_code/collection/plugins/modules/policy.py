"""The Ansible module for stored policies."""

from ..module_utils.start import start

DOCUMENTATION = """
module: policy
short_description: Manage a stored FlowTap policy
description: The cloud keeps a stored policy's contracts up to date.
extends_documentation_fragment: flowtap.cloud.options.policy
"""
EXAMPLES = """
- flowtap.cloud.policy:
    name: shop
    text: "{{ lookup('file', 'shop.dl', rstrip=false) }}"
    wait: true
"""
RETURN = """
policy:
  description: Its attributes as in the REST API, or null if it does not exist.
  returned: always
  type: dict
"""

if __name__ == "__main__":
    start("policy")
