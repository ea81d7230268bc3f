"""The tables of address books."""

import uuid
from typing import Any

import sqlalchemy as sa
from neutron_lib.db import model_base
from sqlalchemy.orm import Mapped, mapped_column

from flowtap.server.db.models import EXACT_NAME, UUID

_IDS = uuid.UUID("c1a4f0de-5b7c-4d0e-8f3a-6e29d7b41c58")


def id_for(project_id: str, owner: str) -> str:
    """Derived, so that a book can be locked before anything is read."""
    return str(uuid.uuid5(_IDS, repr((project_id, owner))))


def _of_a_book() -> Mapped[str]:
    key = sa.ForeignKey("flowtap_books.id", ondelete="CASCADE")
    return mapped_column(UUID, key, primary_key=True)


class FlowTapBook(model_base.BASEV2, model_base.HasId, model_base.HasProject):
    __tablename__ = "flowtap_books"

    owner: Mapped[str] = mapped_column(EXACT_NAME)
    # A time, so that a book that is deleted and made again repeats none.
    revision: Mapped[int] = mapped_column(sa.BigInteger)
    # Whoever has an older revision than this may have a set that is gone.
    pruned: Mapped[int] = mapped_column(sa.BigInteger)


class FlowTapSet(model_base.BASEV2):
    __tablename__ = "flowtap_sets"
    __table_args__: Any = (
        sa.Index("ix_flowtap_sets_by_revision", "book_id", "revision"),
        model_base.BASEV2.__table_args__,
    )

    book_id: Mapped[str] = _of_a_book()
    name: Mapped[str] = mapped_column(EXACT_NAME, primary_key=True)
    # The book's, when this set changed or another's addresses within it did.
    revision: Mapped[int] = mapped_column(sa.BigInteger)


class FlowTapAddress(model_base.BASEV2):
    __tablename__ = "flowtap_addresses"
    __table_args__: Any = (
        sa.Index("ix_flowtap_addresses_by_set", "book_id", "name"),
        model_base.BASEV2.__table_args__,
    )

    book_id: Mapped[str] = _of_a_book()
    network: Mapped[str] = mapped_column(sa.String(64), primary_key=True)
    name: Mapped[str] = mapped_column(EXACT_NAME)


class FlowTapHolder(model_base.BASEV2):
    """The revision of a book that is in force on a node."""

    __tablename__ = "flowtap_holders"

    book_id: Mapped[str] = _of_a_book()
    host: Mapped[str] = mapped_column(EXACT_NAME, primary_key=True, index=True)
    revision: Mapped[int] = mapped_column(sa.BigInteger)


class FlowTapPeer(model_base.BASEV2):
    """That a monitor needs a set, for the rules of one contract."""

    __tablename__ = "flowtap_peers"
    __table_args__: Any = (
        sa.Index("ix_flowtap_peers_by_set", "book_id", "name"),
        model_base.BASEV2.__table_args__,
    )

    flowtap_id: Mapped[str] = mapped_column(
        UUID, sa.ForeignKey("flowtaps.id", ondelete="CASCADE"), primary_key=True
    )
    name: Mapped[str] = mapped_column(EXACT_NAME, primary_key=True)
    book_id: Mapped[str] = mapped_column(UUID)
