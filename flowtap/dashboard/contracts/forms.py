"""The form that creates or changes a contract, and the filters of their table."""

import json
from collections.abc import Mapping
from typing import Any

from django import forms as fields
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from horizon import messages

from flowtap.client.resources import FlowTap, FlowTapMonitor
from flowtap.dashboard import api, forms, markup, usable_monitors
from flowtap.dashboard.contracts import expiry, words
from flowtap.dashboard.ports import Ports
from flowtap.model import limits
from flowtap.model.contract import SENDING, TERMS, Action, Status, Terms, fixed_by

_PORT, _MONITOR = "port:", "monitor:"
_ONLY_FOR = {name: term.only_for for name, term in TERMS.items() if term.only_for}
_SHOWN_FOR = _ONLY_FOR | {"destination": SENDING}
_TAKES = {
    "passive": _("%s (passive: takes forwards)"),
    "inline": _("%s (inline: takes redirects)"),
}


def _number(label: str, allowed: range, **options: Any) -> fields.Field:
    return fields.IntegerField(
        label=label, min_value=allowed[0], max_value=allowed[-1], **options
    )


class _Json(forms.Text):
    def prepare_value(self, value: Any) -> Any:
        return json.dumps(value, indent=1) if isinstance(value, dict) else value

    def clean(self, value: object) -> Any:
        text = super().clean(value)
        try:
            return json.loads(text) if text else None
        except (ValueError, RecursionError) as error:
            raise fields.ValidationError(_("This is not JSON: %s") % error) from None


class Filters(forms.Filters):
    name = forms.Line(_("Name"))
    action = forms.one_of(_("Action"), words.ACTIONS)
    status = forms.one_of(_("Status"), {s.value: markup.STATES[s][0] for s in Status})
    owner = forms.Line(_("Owner"))
    src_port_id = forms.Line(_("Source Port ID"))
    monitor_id = forms.Line(_("Monitor ID"))

    linked = ("owner", "src_port_id", "monitor_id")


class Contract(expiry.Expiring):
    revision_number = forms.revision()
    name = forms.Line(_("Name"))
    description = forms.Line(_("Description"))
    src_port_id = fields.ChoiceField(
        label=_("Source"), help_text=_("The port whose traffic is watched.")
    )
    destination = fields.ChoiceField(
        label=_("Destination"),
        required=False,
        help_text=_("The monitor or port that inspects it."),
    )
    action = fields.ChoiceField(
        label=_("Action"),
        choices=[
            ("forward", _("Forward: send a copy")),
            ("redirect", _("Redirect: pass only what comes back")),
            ("isolate", _("Isolate: have the switch enforce the rules")),
        ],
        widget=fields.Select({"class": "switchable", "data-slug": "action"}),
    )
    flow = forms.Text(
        _("Filter"),
        rows=2,
        example="tcp; tp_dst = 80",
        help_text=words.FILTER_HELP,
    )
    exclude = forms.Lines(
        _("Excludes"),
        rows=2,
        help_text=_("Filters whose frames are left alone, one to a line."),
    )
    direction = fields.ChoiceField(
        label=_("Direction"), choices=forms.choices(words.DIRECTIONS)
    )
    replies = fields.BooleanField(
        label=_("Include Replies"),
        required=False,
        initial=Terms.replies,
        help_text=_("Also take the mirror image of the filter, going the other way."),
    )
    admin_state_up = fields.BooleanField(
        label=_("Enable Admin State"), required=False, initial=True
    )
    order = _number(
        _("Order"),
        limits.ORDERS,
        initial=Terms.order,
        help_text=_(
            "Egress passes contracts in rising order, ingress in falling. A port's "
            "contracts to one destination change their action and order together."
        ),
    )
    delivery = fields.ChoiceField(
        label=_("Delivery"),
        required=False,
        choices=forms.choices({"": _("Default"), **words.DELIVERIES}),
        help_text=_("By default plain, or what the monitor takes."),
    )
    snaplen = _number(_("Cut Copies To (bytes)"), limits.SNAPLENS, required=False)
    max_kbps = _number(_("Rate Limit (kbit/s)"), limits.KBPS, required=False)
    failure_mode = fields.ChoiceField(
        label=_("Failure Mode"),
        required=False,
        choices=forms.choices(words.FAILURE_MODES),
        help_text=_("What happens while no destination is usable."),
    )
    offload = fields.BooleanField(
        label=_("Offload"),
        required=False,
        help_text=_(
            "Have the switch enforce the connection rules, and redirect only the "
            "connections whose requests are read."
        ),
    )
    rules = _Json(
        _("Rules"),
        rows=2,
        help_text=_("What is to be enforced, in JSON. Usually a policy writes these."),
    )
    tags = forms.Lines(_("Tags"), rows=2, help_text=_("One to a line."))
    owner = forms.Line(
        _("Owner"), help_text=_("The tool that manages the contract, if any.")
    )
    member_id = fields.ChoiceField(
        label=_("Preferred Member"),
        required=False,
        help_text=_("The member of the monitor to use whenever it is usable."),
    )
    provider = fields.BooleanField(
        label=_("Provider Contract"),
        required=False,
        help_text=_("An inspection by the operator, hidden from the project."),
    )
    other_source = fields.UUIDField(
        label=_("Source in Another Project (port ID)"),
        required=False,
        help_text=_("For a provider contract, in place of the source."),
    )

    field_of = {
        **dict.fromkeys(("dst_port_id", "monitor_id"), "destination"),
        "expires_at": "expiry_time",
    }
    secondary = (
        *("expiry", "expiry_time", "order", *_ONLY_FOR, "rules", "tags", "owner"),
        *("member_id", "provider", "other_source"),
    )

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        old: FlowTap | None = self.subject
        project_id = old.project_id if old else request.user.project_id
        ports = Ports.of_project(request, project_id)
        monitors = usable_monitors.by(self.client, project_id)
        self.fields["src_port_id"].choices = [
            ("", _("Select a port")),
            *ports.choices(),
        ]
        offers = [
            (_MONITOR + m.id, _TAKES.get(m.mode, "%s") % markup.name_of(m))
            for m in monitors
        ]
        self.fields["destination"].choices = [
            ("", _("Select a monitor or a port")),
            *([(_("Monitors"), offers)] if offers else []),
            *ports.choices(_PORT),
        ]
        for name, actions in _SHOWN_FOR.items():
            self.fields[name].widget.attrs |= {
                "class": "switched",
                "data-switch-on": "action",
                **{f"data-action-{each}": self.fields[name].label for each in actions},
            }
        verb = "update" if old else "create"
        if api.allowed(request, f"{verb}_flowtap:member_id"):
            self._offer_members(monitors)
        else:
            self.without("member_id")
        if old:
            self._start_from(old, ports)
        elif api.allowed(request, "create_flowtap:provider"):
            self.fields["src_port_id"].required = False
        else:
            self.without("provider", "other_source")

    def _offer_members(self, monitors: list[FlowTapMonitor]) -> None:
        groups = [
            (
                markup.name_of(monitor),
                [(m.id, markup.name_of(m)) for m in self.client.members(monitor)],
            )
            for monitor in monitors
        ]
        self.fields["member_id"].choices = [("", _("None")), *groups]

    def _start_from(self, old: FlowTap, ports: Ports) -> None:
        self.without("owner", "provider", "other_source")
        source = self.fields["src_port_id"]
        source.choices = [(old.src_port_id, ports.label(old.src_port_id))]
        source.disabled = True
        if old.action not in SENDING:
            self.fields["action"].choices = [(old.action, words.ACTIONS[old.action])]
        if old.monitor_id:
            self.initial["destination"] = _MONITOR + old.monitor_id
        elif old.dst_port_id:
            self.initial["destination"] = _PORT + old.dst_port_id
        if old.monitor_id or old.action != Action.FORWARD or old.delivery == "plain":
            self.initial["delivery"] = ""
        if old.owner:
            self.set_warning(
                _(
                    "A policy or another tool manages this contract, and may undo "
                    "your changes."
                )
            )

    def shows(self, field: str) -> bool:
        action = self.data.get("action")
        return super().shows(field) and action in _SHOWN_FOR.get(field, [action])

    def clean(self) -> dict[str, Any]:
        data: dict[str, Any] = super().clean()
        for name in _ONLY_FOR:
            if not self.shows(name) and self.errors.pop(name, None):
                data[name] = None
        if data.get("destination") == "" and self.shows("destination"):
            self.add_error("destination", _("This field is required."))
        if other := data.pop("other_source", None):
            if data.get("src_port_id"):
                self.add_error("other_source", _("Give this or a source, not both."))
            data["src_port_id"] = str(other)
        elif data.get("src_port_id") == "" and "other_source" not in self.errors:
            self.add_error("src_port_id", _("This field is required."))
        return data

    def save(self, data: dict[str, Any]) -> FlowTap:
        end = expiry.take(data)
        wanted = _attributes(data) | end
        if self.subject is None:
            given = {name: v for name, v in wanted.items() if v not in (None, [])}
            # Neutron demands an admin's rights for this attribute even when it is
            # false.
            if not given.get("provider"):
                given.pop("provider", None)
            contract = self.client.create_flowtap(**given)
            done = _("Created contract %s.")
        else:
            contract = self._update(self.subject, wanted)
            done = _("Saved contract %s.")
        messages.success(self.request, done % markup.name_of(contract))
        return contract

    def _update(self, old: FlowTap, wanted: dict[str, Any]) -> FlowTap:
        revision, tags = wanted.pop("revision_number"), wanted.pop("tags")
        changes = forms.changes(old, wanted)
        # A new action resets the delivery, unless the request gives one.
        if "action" in changes and "delivery" in wanted:
            changes["delivery"] = wanted["delivery"]
        if others := self.client.bound_to(old, changes):
            changes["together_with"] = others
        contract = self.client.update_flowtap(old, if_revision=revision, **changes)
        if others:
            said = _("The %d other contracts to this destination have changed with it.")
            messages.info(self.request, said % len(others))
        if set(tags) != set(old.tags):
            # If the tags are refused, the rest is saved already. The form takes the new
            # revision, so that a second try does not conflict with that.
            self.data = self.data.copy()
            self.data["revision_number"] = contract.revision_number
            self.client.set_tags(old, tags)
        return contract


def _attributes(data: Mapping[str, Any]) -> dict[str, Any]:
    """What the form says, as the API takes it. Hidden fields say nothing."""
    wanted = dict(data)
    destination = wanted.pop("destination")
    wanted |= {name: v and str(v) for name, v in fixed_by(wanted["action"]).items()}
    if not wanted["failure_mode"]:
        wanted["failure_mode"] = Terms.failure_mode.value
    if wanted["action"] not in SENDING:
        wanted.pop("member_id", None)
    elif destination.startswith(_MONITOR):
        wanted["monitor_id"] = destination.removeprefix(_MONITOR)
        if not data["delivery"] or wanted["action"] == Action.REDIRECT:
            del wanted["delivery"]
    else:
        wanted["dst_port_id"] = destination.removeprefix(_PORT)
        wanted["delivery"] = wanted["delivery"] or Terms.delivery.value
    if "member_id" in wanted:
        wanted["member_id"] = wanted["member_id"] or None
    return wanted
