"""Read and write the address books that policies own."""

import contextlib
from collections.abc import Collection, Iterable

from openstack import exceptions

from flowtap.client.api import Client
from flowtap.client.calls.waiting import NotYet, wait
from flowtap.model.contract import Status
from ftc.cloud.session import failing_as
from ftc.compile.books import BookChange, StoredBook
from ftc.scope import Scope


def owned(
    client: Client, scope: Scope, owners: Collection[str] | None
) -> list[StoredBook]:
    """The books of these owners in the scope, or of any owner for None."""
    filters: dict[str, object] = {} if owners is None else {"owner": list(owners)}
    if scope.project_id is not None:
        filters["project_id"] = scope.project_id
    with failing_as("list the address books"):
        return [
            StoredBook(
                *(book.id, book.project_id, book.owner),
                {name: tuple(texts) for name, texts in book.sets.items()},
            )
            for book in client.address_books(**filters)
            if book.owner
            and (owners is None or book.owner in owners)
            and scope.holds(book.project_id)
        ]


def write(client: Client, change: BookChange) -> BookChange:
    """Put in what the contracts will need. Returns the change with its book."""
    if change.old is None:
        with contextlib.suppress(exceptions.ConflictException):
            made = client.create_address_book(
                project_id=change.project_id, owner=change.owner, sets=change.new
            )
            book = StoredBook(made.id, made.project_id, made.owner, change.new or {})
            return change._replace(old=book)
        # Another run has just made it, or else this fails again and says why.
        found = owned(client, Scope(change.project_id), [change.owner])
        if not found:
            client.create_address_book(project_id=change.project_id, owner=change.owner)
        return write(client, change._replace(old=found[0] if found else None))
    if first := change.first():
        client.update_address_book(change.old.id, first)
    return change


def tidy(client: Client, change: BookChange, named: Collection[str]) -> None:
    """Take out what is no longer wanted, but for the sets that rules still name."""
    if change.old and change.new is None:
        # It stays for as long as any contract needs it.
        with contextlib.suppress(exceptions.ConflictException):
            client.delete_address_book(change.old.id)
    elif change.old and (
        gone := change.old.sets.keys() - {*(change.new or ()), *named}
    ):
        client.update_address_book(change.old.id, dict.fromkeys(gone))


def await_all(client: Client, changes: Iterable[BookChange], timeout: float) -> None:
    ids = [change.old.id for change in changes if change.old and change.new is not None]

    def poll() -> None:
        for book in client.address_books(id=ids, fields=["id", "owner", "status"]):
            if book.status != Status.ACTIVE:
                raise NotYet(f"a node has yet to take the addresses of {book.owner}")

    wait(poll, timeout)
