"""Tell agents and listeners the news. No broker can hold the caller up for long."""

import collections
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import oslo_messaging
from neutron_lib import context as n_context
from neutron_lib import rpc
from oslo_log import log

from flowtap import sync
from flowtap.server import parking
from flowtap.server.db.news import News

LOG = log.getLogger(__name__)

_BACKLOG = 20_000
# The caller pauses for a cast, which takes several times as long beside a busy thread.
_PAUSE_SECONDS = 0.005
_T = TypeVar("_T")


class _Queue(Generic[_T]):
    """Hands batches to a thread. In a long outage the oldest items are lost."""

    def __init__(self, send: Callable[[list[_T]], None]) -> None:
        self._send = send
        self._reset()
        # Neutron forks its workers after it has loaded the plugins.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._items: collections.deque[_T] = collections.deque(maxlen=_BACKLOG)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._sending = False

    def put(self, items: Iterable[_T], pause: float = 0) -> None:
        with self._changed:
            self._items.extend(items)
            if self._items and self._thread is None:
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._items or self._sending), pause)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._sending = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._items)
                self._sending = True
                batch = list(self._items)
                self._items.clear()
            try:
                self._send(batch)
            except Exception:
                LOG.exception("Could not send all of %d FlowTap messages", len(batch))


# The caller's context is not used, since its token must not reach the nodes.
_cast_context = functools.cache(n_context.get_admin_context_without_session)


def _cast(changes: list[tuple[str, set[str]]]) -> None:
    merged: dict[str, set[str]] = collections.defaultdict(set)
    for host, port_ids in changes:
        merged[host] |= port_ids
    target = oslo_messaging.Target(topic=sync.AGENT_TOPIC, version=sync.OLDEST_AGENT)
    client = rpc.get_client(target)
    for host, port_ids in merged.items():
        client.prepare(server=host).cast(
            _cast_context(), "sources_changed", port_ids=sorted(port_ids)
        )


def _fan_out(version: str, method: str, argument: str, ids: list[str]) -> None:
    target = oslo_messaging.Target(topic=sync.AGENT_TOPIC, version=version)
    rpc.get_client(target).prepare(fanout=True).cast(
        _cast_context(), method, **{argument: sorted(set(ids))}
    )


def _notify(notifications: list[tuple[str, dict[str, Any]]]) -> None:
    notifier = rpc.get_notifier("network")
    context = n_context.get_admin_context_without_session()
    for event, payload in notifications:
        notifier.info(context, event, payload)


# Apart, because notifications often have a broker of their own.
_casts = _Queue(_cast)
_guarded = _Queue(functools.partial(_fan_out, "1.2", "projects_guarded", "project_ids"))
_books = _Queue(functools.partial(_fan_out, "1.3", "books_changed", "book_ids"))
_notifications = _Queue(_notify)
_closings = _Queue[str](parking.tell_nova)


def send(news: News) -> None:
    """Call after the commit. An agent that misses a cast catches up by check-in."""
    _guarded.put(news.guarded, _PAUSE_SECONDS)
    _books.put(news.books, _PAUSE_SECONDS)
    _casts.put(news.sources.items(), _PAUSE_SECONDS)
    _notifications.put(news.notifications)
    if parking.is_in_use():
        _closings.put(news.closings)
