"""The API definition of address books."""

from typing import Any

from neutron_lib.db import constants as sizes

from flowtap.model import limits, rules
from flowtap.model.rules import books, document
from flowtap.server.api import values
from flowtap.server.api.attributes import editable, fixed, read_only
from flowtap.server.errors import FlowTapInvalid

RESOURCE_NAME = "flowtap_address_book"
COLLECTION_NAME = "flowtap_address_books"

#: A set that is None is to be removed.
Amendment = dict[str, tuple[str, ...] | None]


def _sets(value: Any) -> Any:
    """Only the size: Neutron converts before it has checked rights."""
    if not isinstance(value, dict):
        raise values.expected("sets", "an object of names and their addresses", value)
    count = sum(len(each) for each in value.values() if isinstance(each, list))
    for size, most, unit in (
        (len(value), 2 * limits.BOOK_SETS, "sets"),
        (count, limits.BOOK_ADDRESSES, "addresses"),
    ):
        if size > most:
            reason = f"{size:,} {unit} exceed the limit of {most:,}."
            raise FlowTapInvalid(attribute="sets", reason=reason)
    return value


def amendment(sets: dict[str, Any]) -> Amendment:
    try:
        return {_name(name): _networks(name, each) for name, each in sets.items()}
    except rules.RulesError as error:
        raise FlowTapInvalid(attribute="sets", reason=f"{error}.") from None


def _name(name: str) -> str:
    # The database ignores trailing spaces when it compares.
    if document.read_name(name, "a name") != name.strip():
        raise values.expected("sets", "a name with no space at either end", name)
    return name


def _networks(name: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    items = values.items(f"sets.{name}", given, limits.BOOK_ADDRESSES, "addresses")
    found = {books.spelt(document.read_network(text, where)) for where, text in items}
    return tuple(sorted(found))


ATTRIBUTES = {
    "id": read_only(primary_key=True, is_sort_key=True),
    "project_id": fixed(
        values.text("project_id", sizes.PROJECT_ID_FIELD_SIZE), required_by_policy=True
    ),
    "owner": fixed(values.text("owner", sizes.NAME_FIELD_SIZE), default=""),
    "sets": editable(_sets, {}, is_filter=False),
    "revision": read_only(is_filter=False),
    "status": read_only(is_filter=False),
}
