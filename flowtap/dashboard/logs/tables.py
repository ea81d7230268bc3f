"""The table of a log's records, and its filters."""

import datetime
import json
from typing import Any, NamedTuple

from django import forms as fields
from django.core.validators import validate_ipv46_address
from django.template.defaultfilters import truncatechars
from django.utils.safestring import SafeString
from django.utils.translation import gettext_lazy as _

from flowtap.client.records import COMMON, DESTINATION, SOURCE
from flowtap.dashboard import ages, forms, markup, tables
from flowtap.dashboard.ports import Ports

_NOT_IN_BRIEF = COMMON | {"uid", "flow_id", "in_iface", "pkt_src", "ether"}
_CHARACTERS_IN_BRIEF = 160


class Record(NamedTuple):
    #: Its place on the page.
    id: str
    log: str
    time: float
    content: dict[str, Any]


class Filters(forms.Filters):
    log = forms.Line(_("Log"), example="conn, http, eve")
    since = forms.one_of(_("Seen"), ages.WORDS)
    port_id = forms.one_of(_("Port"), {})
    address = forms.Line(_("Address"), validators=[validate_ipv46_address])
    where = forms.Line(_("Field"), example="id.resp_p=80", max_length=2048)

    def __init__(self, data: Any, ports: Ports) -> None:
        super().__init__(data)
        self.fields["port_id"].choices = [("", _("Any")), *ports.choices()]

    def clean_where(self) -> dict[str, str]:
        name, sign, value = self.cleaned_data["where"].partition("=")
        if bool(name) != bool(sign):
            raise fields.ValidationError(_("Write FIELD=VALUE."))
        return {name.strip(): value.strip()} if sign else {}

    def query(self) -> dict[str, Any]:
        query = super().query()
        if names := query.pop("log", None):
            query["logs"] = names.replace(",", " ").split()
        if "since" in query:
            query["since"] = ages.start(query["since"]).isoformat()
        if port_id := query.pop("port_id", None):
            query["where"] = {**query.get("where", {}), "port_id": port_id}
        return query


class Records(tables.Table):
    """It is given the project's ``ports``."""

    time = tables.Column(_("Time"), classes=["text-nowrap"])
    log = tables.Column(_("Log"))
    port = tables.Column(_("Port"))
    source = tables.Column(_("Source"))
    destination = tables.Column(_("Destination"))
    content = tables.Column(_("Record"), classes=["flowtap-record"])

    class Meta:
        name = "records"
        verbose_name = _("Records")
        css_classes = "flowtap-table"
        no_data_message = _("The monitor has no records of this project.")

    def get_object_display(self, datum: Record) -> str:
        return datum.id

    def show_time(self, record: Record) -> str:
        try:
            moment = datetime.datetime.fromtimestamp(record.time, datetime.UTC)
            return markup.moment(moment.isoformat())
        except (ValueError, OverflowError, OSError):
            return str(record.time)

    def show_log(self, record: Record) -> SafeString:
        return markup.text(record.log)

    def show_port(self, record: Record) -> SafeString | None:
        id = record.content.get("port_id")
        return self.kwargs["ports"].show(str(id)) if id else None

    def show_source(self, record: Record) -> SafeString | None:
        return _end(record, *SOURCE)

    def show_destination(self, record: Record) -> SafeString | None:
        return _end(record, *DESTINATION)

    def show_content(self, record: Record) -> SafeString:
        # JSON's escapes keep an attacker's control characters from misleading the eye.
        rest = {k: v for k, v in record.content.items() if k not in _NOT_IN_BRIEF}
        brief = truncatechars(json.dumps(rest), _CHARACTERS_IN_BRIEF)
        whole = markup.text(json.dumps(record.content, indent=1), tag="pre")
        return markup.folded(markup.code(brief), whole)


def _end(record: Record, *parts: tuple[str, ...]) -> SafeString | None:
    address, port = (
        next((record.content[name] for name in names if name in record.content), None)
        for names in parts
    )
    if address is None:
        return None
    note = "" if port is None else _("port %s") % str(port)
    return markup.joined(markup.text(address), markup.note(note))
