"""Settle the sources that an event, a report or the passing of time affects.

Events only make this prompt, since `flowtap.server.sweep` finds the same by comparison.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from neutron_lib import context as n_context
from neutron_lib.db import api as db_api
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log

from flowtap.server import outbox
from flowtap.server.alerts import db as alerts_db
from flowtap.server.books import sets
from flowtap.server.core import offers
from flowtap.server.core.settle import hear, release_vlan
from flowtap.server.core.watch import Watch
from flowtap.server.db import dues, nodes, sources
from flowtap.server.db.news import News
from flowtap.server.db.numbers import Numbers
from flowtap.server.db.watches import Watches
from flowtap.server.monitors import assignments
from flowtap.sync import SourceReport

LOG = log.getLogger(__name__)

# Sources to a transaction: few enough that API calls do not wait long for a lock.
_LOCKED_AT_ONCE = 200
_COMPARED_AT_ONCE = 2000
# When a member changes, the sweep finds the far sources that are beyond this many.
_FOLLOWED_AT_ONCE = 500


@db_api.retry_db_errors
def read(question: Callable[..., Any], *args: Any) -> Any:
    """Ask one of `sources`' questions, in a snapshot of its own."""
    # Neutron's own kind of context checks three policies whenever one is made.
    with db_api.CONTEXT_READER.using(RequestContext(overwrite=False)) as session:
        return question(session, *args)


def follow_ports(port_ids: Collection[str]) -> set[str]:
    """Catch up with these ports, and return the sources that they matter to."""
    affected: set[str] = read(sources.touching, port_ids)
    catch_up(affected)
    return affected


def follow_hosts(hosts: Collection[str]) -> None:
    if hosts:
        catch_up(set(read(sources.generations, hosts)))


def catch_up(port_ids: Collection[str], *, is_sweep: bool = False) -> None:
    for compared in _batches(port_ids, _COMPARED_AT_ONCE):
        for locked in _batches(read(sources.stale, compared), _LOCKED_AT_ONCE):
            # One source that cannot be settled must not hold up all the others.
            with left_to_sweep() if is_sweep else contextlib.nullcontext():
                amend(locked)


def announce(news: News) -> None:
    """Call after the commit, to tell everyone and to follow members that changed."""
    outbox.send(news)
    if news.alerts:
        with left_to_sweep():
            raise_alerts([alerts_db.BLANK | alert for alert in news.alerts])
    for monitor_id, port_ids in news.members.items():
        with left_to_sweep():
            some = read(sources.nearest, monitor_id, port_ids, _FOLLOWED_AT_ONCE)
            if len(some) >= _FOLLOWED_AT_ONCE:
                dues.note(dues.Cause.MONITOR, monitor_id)
            catch_up(some | read(sources.touching, port_ids))


def raise_alerts(reports: list[dict[str, Any]]) -> list[dict[str, Any]]:
    most = cfg.CONF.flowtap.alerts_per_project
    reports = read(sets.with_strangers_named, reports)
    views: list[dict[str, Any]]
    views = alerts_db.store(n_context.get_admin_context(), reports, most)
    tell_of(views)
    return views


def tell_of(alerts: Sequence[dict[str, Any]]) -> None:
    changed = {view["id"]: view for view in alerts}.values()
    # Copies, since they are sent after Neutron has had the answer.
    events = [("flowtap_alert.raised", {"flowtap_alert": dict(v)}) for v in changed]
    outbox.send(News(notifications=events))


def notice_silence() -> None:
    follow_hosts(nodes.mark_silent(n_context.get_admin_context()))


def follow_members(port_ids: Collection[str]) -> None:
    """Find their health anew."""
    amend(port_ids)


def take_reports(host: str, reports: Sequence[SourceReport]) -> None:
    latest = {r.port_id: r for r in sorted(reports, key=lambda r: r.generation)}
    amend(latest, lambda watch: hear(watch, host, latest[watch.port_id]))


def take_loaded(member_id: str, loaded: Mapping[tuple[int | None, str], str]) -> None:
    changed = read(assignments.newly_loaded, member_id, loaded)
    amend(changed, lambda watch: offers.take_loaded(watch, member_id, loaded))


def reclaim_vlans(dst_port_id: str) -> None:
    senders = read(sources.touching, [dst_port_id])
    amend(senders, lambda watch: release_vlan(watch, dst_port_id))


@contextlib.contextmanager
def left_to_sweep() -> Iterator[None]:
    """For work that the next sweep would redo, and that must not fail its caller."""
    try:
        yield
    except Exception:
        LOG.exception("Could not settle FlowTap sources; the sweep will try again")


def amend(
    port_ids: Collection[str], change: Callable[[Watch], Watch] = lambda watch: watch
) -> None:
    """Change these ports' watches under their locks, and settle them."""
    for batch in _batches(port_ids, _LOCKED_AT_ONCE):
        # Few sources need new channels, and all of a monitor's share the lock on those.
        outcome = _settle_at_once(batch, change, None)
        if not isinstance(outcome, News):
            outcome = _settle_at_once(batch, change, outcome)
        announce(outcome)


@db_api.retry_db_errors
def _settle_at_once(
    port_ids: list[str], change: Callable[[Watch], Watch], monitor_ids: set[str] | None
) -> News | set[str]:
    """Given no monitors to lock, it only returns those that it needs, if any."""
    context = n_context.get_admin_context()
    with db_api.CONTEXT_WRITER.using(context) as session:
        numbers = Numbers(session, monitor_ids) if monitor_ids else None
        watches = Watches(context, port_ids, numbers)
        if not numbers and (needed := watches.unseated_at()):
            return needed
        watches.current = {id: change(watch) for id, watch in watches.current.items()}
        return watches.store()


def _batches(port_ids: Collection[str], size: int) -> Iterator[list[str]]:
    ordered = sorted(port_ids)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))
