"""The default rules for who may call what."""

from neutron_lib.policy import rules
from oslo_policy import policy

_READER = rules.ADMIN_OR_PROJECT_READER
_MEMBER = rules.ADMIN_OR_PROJECT_MEMBER

_ALL = "/flowtaps"
_ONE = "/flowtaps/{id}"
_TAGS = "/flowtaps/{id}/tags"
_TAG = "/flowtaps/{id}/tags/{tag}"

_RULES = [
    ("create_flowtap", _MEMBER, "Create a contract", "POST", [_ALL]),
    (
        "create_flowtap:provider",
        rules.ADMIN,
        "Create a hidden contract on any project's port",
        "POST",
        [_ALL],
    ),
    ("create_flowtap:tags", _MEMBER, "Add a contract's tags", "POST", [_ALL, _TAGS]),
    ("get_flowtap", _READER, "Get contracts", "GET", [_ALL, _ONE]),
    ("get_flowtap:tags", _READER, "Get a contract's tags", "GET", [_TAGS, _TAG]),
    ("get_flowtap_stats", _READER, "Get a contract's counts", "GET", [_ONE + "/stats"]),
    ("update_flowtap", _MEMBER, "Update a contract", "PUT", [_ONE]),
    ("update_flowtap:tags", _MEMBER, "Set a contract's tags", "PUT", [_TAGS, _TAG]),
    ("delete_flowtap", _MEMBER, "Delete a contract", "DELETE", [_ONE]),
    ("delete_flowtap:tags", _MEMBER, "Untag a contract", "DELETE", [_TAGS, _TAG]),
]


def list_rules() -> list[policy.RuleDefault]:
    return [
        policy.DocumentedRuleDefault(
            name=name,
            check_str=check,
            description=description,
            operations=[{"method": method, "path": path} for path in paths],
            scope_types=["project"],
        )
        for name, check, description, method, paths in _RULES
    ]
