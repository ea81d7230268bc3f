"""The default rules for who may call what."""

from oslo_policy import policy

try:
    from neutron_lib.policy import rules
except ImportError:  # Neutron 28 has not yet moved them to neutron-lib.
    from flowtap.server.neutron_private import default_rules as rules  # type: ignore[no-redef]

_READER = rules.ADMIN_OR_PROJECT_READER
_MEMBER = rules.ADMIN_OR_PROJECT_MEMBER

_ALL = "/flowtaps"
_ONE = "/flowtaps/{id}"
_TAGS = "/flowtaps/{id}/tags"
_TAG = "/flowtaps/{id}/tags/{tag}"
_POLICIES = "/flowtap-policies"
_POLICY = "/flowtap-policies/{id}"
_MONITORS = "/flowtap-monitors"
_MONITOR = "/flowtap-monitors/{id}"
_MEMBERS = "/flowtap-monitors/{monitor_id}/members"
_ONE_MEMBER = "/flowtap-monitors/{monitor_id}/members/{id}"
_ALERTS = "/flowtap-alerts"
_ALERT = "/flowtap-alerts/{id}"
_LINKS = "/flowtap-links"
_BOOKS = "/flowtap-address-books"
_BOOK = "/flowtap-address-books/{id}"
_LINK = "/flowtap-links/{id}"

_SINKS = "/flowtap-sinks"
_SINK = "/flowtap-sinks/{id}"
_QUERIES = "/flowtap-log-queries"
_EDGES = "/flowtap-edges"
_EDGE = "/flowtap-edges/{id}"
_SHARDS = "/flowtap-edge-shards"
_SHARD = "/flowtap-edge-shards/{id}"

_OR_DAEMON = " or (role:flowtap_monitor and project_id:%(project_id)s)"
_OR_SHARED = " or (role:reader and 'True':%(shared)s)"

# ftc serve makes these calls on behalf of whoever writes a policy, so that user must be
# allowed to make them.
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
    ("create_flowtap:member_id", rules.ADMIN, "Prefer a member", "POST", [_ALL]),
    ("get_flowtap:member_id", rules.ADMIN, "Get that member", "GET", [_ALL, _ONE]),
    ("update_flowtap:member_id", rules.ADMIN, "Prefer a member", "PUT", [_ONE]),
    ("create_flowtap:tags", _MEMBER, "Add a contract's tags", "POST", [_ALL, _TAGS]),
    ("get_flowtap", _READER, "Get contracts", "GET", [_ALL, _ONE]),
    ("get_flowtap:tags", _READER, "Get a contract's tags", "GET", [_TAGS, _TAG]),
    ("get_flowtap_stats", _READER, "Get a contract's counts", "GET", [_ONE + "/stats"]),
    ("get_flowtap_frames", _MEMBER, "Read a capture", "POST", [_ONE + "/frames"]),
    ("update_flowtap", _MEMBER, "Update a contract", "PUT", [_ONE]),
    ("update_flowtap:tags", _MEMBER, "Set a contract's tags", "PUT", [_TAGS, _TAG]),
    ("delete_flowtap", _MEMBER, "Delete a contract", "DELETE", [_ONE]),
    ("delete_flowtap:tags", _MEMBER, "Untag a contract", "DELETE", [_TAGS, _TAG]),
    ("create_flowtap_monitor", _MEMBER, "Create a monitor", "POST", [_MONITORS]),
    ("create_flowtap_monitor:shared", rules.ADMIN, "Share it", "POST", [_MONITORS]),
    (
        "get_flowtap_monitor",
        _READER + _OR_DAEMON + _OR_SHARED,
        "Get monitors",
        "GET",
        [_MONITORS, _MONITOR],
    ),
    ("update_flowtap_monitor", _MEMBER, "Update a monitor", "PUT", [_MONITOR]),
    ("update_flowtap_monitor:shared", rules.ADMIN, "Share it", "PUT", [_MONITOR]),
    ("delete_flowtap_monitor", _MEMBER, "Delete a monitor", "DELETE", [_MONITOR]),
    (
        "create_flowtap_monitor_member",
        _MEMBER + _OR_DAEMON,
        "Add a member to a monitor",
        "POST",
        [_MEMBERS],
    ),
    (
        "get_flowtap_monitor_member",
        _READER + _OR_DAEMON,
        "Get a monitor's members",
        "GET",
        [_MEMBERS, _ONE_MEMBER],
    ),
    (
        "get_flowtap_monitor_member:host",
        rules.ADMIN,
        "Get a member's node",
        "GET",
        [_MEMBERS, _ONE_MEMBER],
    ),
    ("update_flowtap_monitor_member", _MEMBER, "Update a member", "PUT", [_ONE_MEMBER]),
    (
        "delete_flowtap_monitor_member",
        _MEMBER,
        "Delete a member",
        "DELETE",
        [_ONE_MEMBER],
    ),
    (
        "report_flowtap_monitor_member",
        _MEMBER + _OR_DAEMON,
        "Report a member's load and what it enforces",
        "PUT",
        [_ONE_MEMBER + "/report"],
    ),
    (
        "get_flowtap_monitor_member_assignments",
        _MEMBER + _OR_DAEMON,
        "Get a member's sources and their rules",
        "GET",
        [_ONE_MEMBER + "/assignments"],
    ),
    (
        "create_flowtap_alert",
        _MEMBER + _OR_DAEMON,
        "Raise alerts as a member of the project's monitor",
        "POST",
        [_ALERTS],
    ),
    ("get_flowtap_alert", _READER, "Get alerts", "GET", [_ALERTS, _ALERT]),
    (
        "get_flowtap_alert:member_id",
        rules.ADMIN,
        "Get the member that raised an alert",
        "GET",
        [_ALERTS, _ALERT],
    ),
    ("delete_flowtap_alert", _MEMBER, "Delete an alert", "DELETE", [_ALERT]),
    ("create_flowtap_sink", _MEMBER, "Create a sink", "POST", [_SINKS]),
    ("get_flowtap_sink", _READER, "Get sinks", "GET", [_SINKS, _SINK]),
    # That of a chat service is a credential.
    ("get_flowtap_sink:url", _MEMBER, "Get a sink's URL", "GET", [_SINKS, _SINK]),
    (
        "get_flowtap_sink_secret",
        _MEMBER,
        "Get a sink's key",
        "GET",
        [_SINK + "/secret"],
    ),
    ("update_flowtap_sink", _MEMBER, "Update a sink", "PUT", [_SINK]),
    ("delete_flowtap_sink", _MEMBER, "Delete a sink", "DELETE", [_SINK]),
    (
        "create_flowtap_log_query",
        _READER,
        "Search the project's logs",
        "POST",
        [_QUERIES],
    ),
    (
        "get_flowtap_log_query",
        _READER,
        "Get what was found",
        "GET",
        [_QUERIES + "/{id}"],
    ),
    (
        "answer_flowtap_log_query",
        _MEMBER + _OR_DAEMON,
        "Get the searches for a member, and answer them",
        "POST",
        [_ONE_MEMBER + "/log-pages"],
    ),
    ("get_flowtap_link", _READER, "Get who talked to whom", "GET", [_LINKS, _LINK]),
    (
        "report_flowtap_links",
        _MEMBER + _OR_DAEMON,
        "Report the links that a member has seen",
        "POST",
        [_ONE_MEMBER + "/links"],
    ),
    (
        "report_flowtap_pods",
        _MEMBER,
        "Report the alerts and links of the project's pods",
        "POST",
        ["/flowtap-pod-reports"],
    ),
    (
        "get_flowtap_marks",
        _READER,
        "Learn whether the project's resources have changed",
        "GET",
        ["/flowtap-marks"],
    ),
    (
        "create_flowtap_address_book",
        _AUTHOR,
        "Create an address book",
        "POST",
        [_BOOKS],
    ),
    ("get_flowtap_address_book", _READER, "Get address books", "GET", [_BOOKS, _BOOK]),
    ("update_flowtap_address_book", _AUTHOR, "Change a book's sets", "PUT", [_BOOK]),
    (
        "delete_flowtap_address_book",
        "rule:delete_flowtap",
        "Delete an address book",
        "DELETE",
        [_BOOK],
    ),
    ("create_flowtap_policy", _AUTHOR, "Store a policy", "POST", [_POLICIES]),
    (
        "get_flowtap_policy",
        _READER,
        "Get policies",
        "GET",
        [_POLICIES, _POLICY, _POLICY + "/history"],
    ),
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
        "Set a policy's status and release new ports, as ftc serve does",
        "PUT",
        [_POLICY + "/report_policy_status", "/flowtap-policy-service"],
    ),
    ("create_flowtap_edge", rules.ADMIN, "Create an edge", "POST", [_EDGES]),
    ("get_flowtap_edge", rules.ADMIN, "Get edges", "GET", [_EDGES, _EDGE]),
    ("update_flowtap_edge", rules.ADMIN, "Update an edge", "PUT", [_EDGE]),
    ("delete_flowtap_edge", rules.ADMIN, "Delete an edge", "DELETE", [_EDGE]),
    (
        "export_flowtap_edge",
        rules.ADMIN,
        "Get an edge's heaviest rules",
        "POST",
        [_EDGE + "/export"],
    ),
    ("get_flowtap_edge_shard", rules.ADMIN, "Get shards", "GET", [_SHARDS, _SHARD]),
    ("update_flowtap_edge_shard", rules.ADMIN, "Drain a shard", "PUT", [_SHARD]),
    ("delete_flowtap_edge_shard", rules.ADMIN, "Forget a shard", "DELETE", [_SHARD]),
    (
        "get_flowtap_edge_address",
        _READER,
        "Get the rules and drops of public addresses",
        "GET",
        ["/flowtap-edge-addresses"],
    ),
    (
        "call_as_flowtap_edge",
        rules.SERVICE,
        "Get the rules of all public addresses, as flowtap-edge does",
        "POST",
        ["/flowtap-edge-calls"],
    ),
    (
        "call_as_flowtap_agent",
        rules.SERVICE,
        "Get a node's contracts and report on them, as flowtap-agent does",
        "POST",
        ["/flowtap-agent-calls"],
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
