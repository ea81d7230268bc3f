"""The client's methods for address books."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from openstack.connection import Connection

from flowtap.client.calls.collection import Collection
from flowtap.client.resources import FlowTapAddressBook as Book


class BookCalls:
    connection: Connection

    @property
    def _books(self) -> Collection[Book]:
        return Collection(self.connection, Book)

    def create_address_book(self, **attrs: Any) -> Book:
        return self._books.create(attrs)

    def address_books(self, **filters: Any) -> Iterator[Book]:
        """As `flowtaps`."""
        return self._books.each(filters)

    def get_address_book(self, book: Book | str) -> Book:
        return self._books.get(book)

    def update_address_book(
        self, book: Book | str, sets: Mapping[str, Sequence[str] | None]
    ) -> Book:
        """Replace these sets at one instant, and remove those that are None."""
        return self._books.update(book, {"sets": dict(sets)})

    def delete_address_book(
        self, book: Book | str, ignore_missing: bool = True
    ) -> None:
        self._books.delete(book, ignore_missing)
