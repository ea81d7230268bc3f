"""What the panel calls the values of a contract's attributes."""

from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

ACTIONS = {
    "forward": pgettext_lazy("action", "Forward"),
    "redirect": pgettext_lazy("action", "Redirect"),
    "isolate": pgettext_lazy("action", "Isolate"),
    "quarantine": pgettext_lazy("action", "Quarantine"),
    "capture": pgettext_lazy("action", "Capture"),
    "block": pgettext_lazy("action", "Block at the edge"),
}
FILTER_HELP = _(
    "Terms joined by semicolons, all of which must hold. Leave it empty for every "
    "frame."
)
DIRECTIONS = {
    "both": _("Both directions"),
    "ingress": _("Ingress: to the source"),
    "egress": _("Egress: from the source"),
}
DELIVERIES = {
    "plain": _("Plain: the same bytes"),
    "vlan": _("VLAN: a tag for each source"),
    "mac-rewrite": _("MAC rewrite: addressed to the destination"),
}
FAILURE_MODES = {
    "closed": _("Closed: drop the traffic"),
    "open": _("Open: let it pass uninspected"),
}
DROPS = {
    "no_monitor": _("Dropped: no usable destination"),
    "rate_limit": _("Dropped: over the rate limit"),
    "vlan_tagged": _("Dropped: tagged by the guest"),
    "denied": _("Dropped: no rule allows it"),
}
