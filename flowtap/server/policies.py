"""The default rules for who may call what."""

from neutron_lib.policy import rules
from oslo_policy import policy

_READER = rules.ADMIN_OR_PROJECT_READER
_MEMBER = rules.ADMIN_OR_PROJECT_MEMBER

_ALL = "/flowtaps"
_ONE = "/flowtaps/{id}"
_TAGS = "/flowtaps/{id}/tags"
_TAG = "/flowtaps/{id}/tags/{tag}"
_POLICIES = "/flowtap-policies"
_POLICY = "/flowtap-policies/{id}"

# ftc serve does these for whoever writes a policy, so they must be allowed to.
_AUTHOR = "rule:create_flowtap and rule:update_flowtap and rule:delete_flowtap"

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
    ("create_flowtap_policy", _AUTHOR, "Store a policy", "POST", [_POLICIES]),
    ("get_flowtap_policy", _READER, "Get policies", "GET", [_POLICIES, _POLICY]),
    ("update_flowtap_policy", _AUTHOR, "Update a policy", "PUT", [_POLICY]),
    (
        "delete_flowtap_policy",
        "rule:delete_flowtap",
        "Delete a policy and its contracts",
        "DELETE",
        [_POLICY],
    ),
    (
        "report_policy_status",
        rules.SERVICE,
        "Set a policy's status, as ftc serve does",
        "PUT",
        [_POLICY + "/report_policy_status"],
    ),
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
