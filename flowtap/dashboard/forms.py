"""Fields that keep text as it is, and forms that put the API's errors at a field."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from horizon.forms import SelfHandlingForm

from flowtap.dashboard import api, failures, markup, mentions

_INVALID = re.compile(r"Invalid input for (\w+)(?:\[(\d+)\])?: (.*)", re.DOTALL)
_NOT_FOUND = re.compile(r"\((\w+)\) could not be found")


class _Unaltered(forms.Widget):
    def __init__(self, attrs: Mapping[str, Any] | None = None) -> None:
        super().__init__({**(attrs or {}), "ng-non-bindable": True})

    def format_value(self, value: object) -> str | None:
        return None if value in ("", None) else markup.unaltered(value)


class _Input(_Unaltered, forms.TextInput):
    pass


class _Area(_Unaltered, forms.Textarea):
    pass


class Line(forms.CharField):
    def __init__(self, label: str, example: str = "", **options: Any) -> None:
        widget = _Input({"placeholder": example} if example else {})
        options = {"required": False, "max_length": 255, **options}
        super().__init__(label=label, widget=widget, **options)


class Text(forms.CharField):
    """Several lines of code. A browser ends them in CRLF, whatever it was given."""

    def __init__(self, label: str, rows: int, example: str = "", **options: Any):
        attrs = {"rows": rows, "class": "flowtap-code", "spellcheck": "false"}
        widget = _Area(attrs | ({"placeholder": example} if example else {}))
        super().__init__(label=label, widget=widget, **{"required": False, **options})

    def to_python(self, value: object) -> Any:
        return super().to_python(value).replace("\r\n", "\n")


class Lines(Text):
    """A list, one item to a line."""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: object) -> list[str]:
        lines = super().clean(value).split("\n")
        return [line.strip() for line in lines if line.strip()]


def choices(words: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return list(words.items())


def one_of(label: str, words: Mapping[str, Any]) -> forms.Field:
    """A filter."""
    options = choices({"": gettext_lazy("Any"), **words})
    return forms.ChoiceField(label=label, required=False, choices=options)


def changes(old: Any, wanted: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in wanted.items() if v != getattr(old, name)}


def revision() -> forms.Field:
    """The one that the user saw, so that saving undoes nobody else's change."""
    return forms.IntegerField(widget=forms.HiddenInput, min_value=0)


class Form(SelfHandlingForm):
    """Creates a resource or, given a ``subject``, changes that."""

    #: The fields of those attributes that have another name than they.
    field_of: Mapping[str, str] = {}
    #: Shown in the right column.
    secondary: tuple[str, ...] = ()
    data: Any

    def __init__(self, request: HttpRequest, subject: Any = None, **kwargs: Any):
        super().__init__(request, **kwargs)
        self.client = api.client(request)
        self.subject = subject
        if subject is None:
            self.without("revision_number")
        else:
            known = (name for name in self.fields if hasattr(subject, name))
            self.initial = {name: getattr(subject, name) for name in known}

    def save(self, data: dict[str, Any]) -> Any:
        raise NotImplementedError

    def handle(self, request: HttpRequest, data: dict[str, Any]) -> Any:
        try:
            return self.save(dict(data))
        except api.FAILURES as error:
            self.refuse(failures.explain(error))
            return None

    def refuse(self, cause: str) -> None:
        attribute, reason = "", cause
        if invalid := _INVALID.match(cause):
            attribute, index, reason = invalid.groups()
            if index:
                words = {"number": int(index) + 1, "reason": reason}
                reason = _("Entry %(number)d: %(reason)s") % words
        elif missing := _NOT_FOUND.search(cause):
            attribute = missing[1]
        field = self.field_of.get(attribute, attribute)
        if self.shows(field):
            self.add_error(field, mentions.named(self.request, reason))
        else:
            self.add_error(None, mentions.named(self.request, cause))

    def preface(self) -> object:
        """Shown above the fields."""
        return ""

    def shows(self, field: str) -> bool:
        return field in self.fields and not self[field].is_hidden

    def without(self, *names: str) -> None:
        for name in names:
            self.fields.pop(name, None)

    def columns(self) -> list[list[Any]]:
        visible = self.visible_fields()
        left = [field for field in visible if field.name not in self.secondary]
        right = [field for field in visible if field.name in self.secondary]
        return [left, right] if right else [left]


class Unrevised(Form):
    """For a resource that has no revision number."""

    #: A digest of all that the user saw.
    seen = forms.CharField(widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, **kwargs: Any) -> None:
        super().__init__(request, **kwargs)
        if self.subject is None:
            self.without("seen")
        else:
            shown = repr(sorted(self.initial.items())).encode()
            self.initial["seen"] = hashlib.sha256(shown).hexdigest()

    def handle(self, request: HttpRequest, data: dict[str, Any]) -> Any:
        data = dict(data)
        if data.pop("seen", None) != self.initial.get("seen"):
            self.refuse(failures.stale())
            return None
        return super().handle(request, data)


class Filters(forms.Form):
    """A table's filters, named as the API names them. They are in the URL."""

    #: For other pages' links, and so only shown while they are set.
    linked: tuple[str, ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A dialog opens in the same page, and its labels must find its own fields.
        super().__init__(*args, **kwargs)
        self.auto_id = "filter_%s"

    def shown(self) -> Iterable[Any]:
        return [f for f in self if f.name not in self.linked or f.value()]

    def is_set(self) -> bool:
        return any(field.value() for field in self)

    def query(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value}
