"""The graph's parts in the user's language."""

from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from flowtap.dashboard.graph.coverage import Coverage
from flowtap.dashboard.graph.directory import Crowd, Grouping, Key, Origin
from flowtap.dashboard.graph.model import Arrow, Channel, Graph, Kind, Member, Service
from flowtap.dashboard.markup import some
from flowtap.model.alert import printable

COVERAGES = {
    Coverage.REDIRECTED: _("Redirected"),
    Coverage.ISOLATED: _("Isolated"),
    Coverage.COPIED: _("Copied"),
    Coverage.PARTLY: _("Partly watched"),
    Coverage.INACTIVE: _("Contract not active"),
    Coverage.UNWATCHED: _("Not watched"),
    Coverage.PODS: _("Pods"),
    None: _("No port of this project"),
}
KINDS = {
    Kind.SEEN: _("Seen"),
    Kind.ALLOWED: _("Allowed, not seen"),
    Kind.UNANSWERED: _("Not answered"),
    Kind.AUDITED: _("Would be blocked (audit)"),
    Kind.BLOCKED: _("Blocked"),
}
GROUPINGS = {
    Grouping.NAME: _("Group by name"),
    Grouping.TAG: _("Group by tag"),
    Grouping.VM: _("Each instance apart"),
}
MISSING = {
    "links": _("Unable to retrieve who talked to whom, so no traffic is shown."),
    "alerts": _("Unable to retrieve the alerts, so nothing is shown as blocked."),
    "books": _("Unable to retrieve the address books, so some peers have no name."),
    "servers": _("Unable to retrieve the instances, so ports go by their own names."),
    "floating_ips": _("Unable to retrieve the floating IPs, so they count as outside."),
}
_CROWDS = {
    Crowd.OUTSIDE: _("Internet"),
    Crowd.PRIVATE: _("Other private addresses"),
    Crowd.NETWORK: _("DNS, routers, metadata"),
    Crowd.MULTICAST: _("Multicast"),
    Crowd.ANYONE: _("Anyone"),
}


def names(graph: Graph) -> dict[Key, str]:
    of_policies = {key.name for key in graph.services if key.origin is Origin.POLICY}

    def name(key: Key) -> str:
        if key.origin is Origin.CROWD:
            return str(_CROWDS[Crowd(key.name)])
        if key.origin is Origin.PORTS and key.name in of_policies:
            return str(gettext("%s (not in policy)") % printable(key.name))
        return printable(key.name)

    return {key: name(key) for key in graph.services}


def state(service: Service) -> str:
    if service.hosts and service.coverage is None:
        return str(gettext("Found by DNS name"))
    return str(COVERAGES[service.coverage])


def traits(service: Service) -> list[str]:
    lines = (
        (gettext("DNS names: %s"), service.hosts),
        (gettext("Looks up only its peers and: %s"), service.traits.lookups),
        (gettext("Inspectors: %s"), service.traits.inspectors),
        (gettext("TLS keys: %s"), service.traits.keys),
    )
    return [text % ", ".join(some(list(items), 8)) for text, items in lines if items]


def _channels(arrow: Arrow) -> list[str]:
    def one(channel: Channel) -> str:
        spoken = ", ".join(
            gettext("%s in TLS") % each.protocol if each.has_key else each.protocol
            for each in arrow.spoken.get(channel, ())
        )
        return f"{channel} ({spoken})" if spoken else str(channel)

    return [one(each) for each in arrow.channels]


def channels(arrow: Arrow, most: int) -> str:
    return ", ".join(some(_channels(arrow), most))


def label(arrow: Arrow) -> str:
    """Short enough to lie on the arrow: the latest request, or the busiest port."""
    texts: list[str] = [each["request"] for each in arrow.alerts if each["request"]]
    texts = list(dict.fromkeys(texts)) or _channels(arrow)
    return texts[0] + (f" +{len(texts) - 1}" if texts[1:] else "")


def times(arrow: Arrow) -> str:
    if arrow.kind is Kind.ALLOWED:
        return ""
    if arrow.kind.is_alert:
        text = ngettext("%d time", "%d times", arrow.count)
    elif arrow.count:
        text = ngettext("%d connection", "%d connections", arrow.count)
    else:
        return str(gettext("Open connection"))
    return str(text % arrow.count)


def reasons(arrow: Arrow) -> list[str]:
    texts = (
        ": ".join(filter(None, (each["rule"], each["request"] or each["detail"])))
        for each in arrow.alerts
    )
    return some(list(dict.fromkeys(texts)), 5)


def members(service: Service) -> list[str]:
    """Those that need attention come first, with the cause."""
    alike = len({member.coverage for member in service.members}) == 1

    def line(member: Member) -> str:
        causes = [
            " ".join(filter(None, (each["status"], each["status_detail"])))
            for each in member.idle
        ]
        if causes or not alike:
            state = "; ".join(dict.fromkeys(causes)) or COVERAGES[member.coverage]
            return printable(f"{member.label}: {state}")
        return printable(member.label)

    order = list(Coverage)[::-1]
    worst_first = sorted(service.members, key=lambda each: order.index(each.coverage))
    return some([*map(line, worst_first), *service.pods], 8)
