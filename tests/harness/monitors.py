"""A monitor whose members are guests of a test."""

import contextlib

from tests.harness.frames import udp, untagged
from tests.harness.guest import check
from tests.harness.waiting import eventually


class Monitor:
    """Each member is a guest, or (guest, attributes). Inline ones hand frames back."""

    def __init__(self, tenant, *members, mode="inline", **attrs):
        self.tenant, self.client = tenant, tenant.client
        self.action = "redirect" if mode == "inline" else "forward"
        self.monitor_id = self.client.create_monitor(mode=mode, **attrs).id
        self.members = {}
        for member in members:
            guest, attrs = member if isinstance(member, tuple) else (member, {})
            self.add(guest, **attrs)

    def add(self, guest, **attrs):
        if self.action == "redirect" and guest.on_tagged is None:
            guest.hand_back()
        self.members[guest] = self.client.create_member(
            self.monitor_id, port_id=guest.port_id, **attrs
        ).id

    def set(self, guest, **attrs):
        self.client.update_member(self.monitor_id, self.members[guest], **attrs)

    def wait(self, guest, **wanted):
        def reached():
            now = self.client.get_member(self.monitor_id, self.members[guest])
            assert {name: now[name] for name in wanted} == wanted, now.health_detail
            return now

        return eventually(reached, pause=0.1)

    def drain(self, guest):
        self.set(guest, admin_state_up=False)
        self.wait(guest, sources=0)

    def watch(self, source, tenant=None, **attrs):
        return (tenant or self.tenant).tap(source, self, action=self.action, **attrs)

    def takers(self, frame):
        return [guest for guest in self.members for _ in guest.copies(frame)]

    def uninspected(self, sent, recipient):
        """Those that arrived though no member handed them back."""
        passed = {untagged(frame) for guest in self.members for frame in guest.sent}
        return [f for f in sent if recipient.copies(f) and f not in passed]

    def close(self):
        for contract in self.client.flowtaps(monitor_id=self.monitor_id):
            self.client.delete_flowtap(contract)
        self.client.delete_monitor(self.monitor_id)


class Monitors(contextlib.ExitStack):
    """Makes monitors, and deletes them when it is closed."""

    def __call__(self, *args, **kwargs):
        return self.enter_context(contextlib.closing(Monitor(*args, **kwargs)))


def taker(monitor, sender, recipient, **fields):
    """The one member that gets a frame, which must reach its recipient."""
    frame = udp(sender, recipient, **fields)
    check(sender, frame, [recipient])
    takers = monitor.takers(frame)
    assert len(takers) == 1
    return takers[0]


def until_taken_by(member, monitor, sender, recipient):
    def taken():
        assert taker(monitor, sender, recipient) is member

    eventually(taken)


@contextlib.contextmanager
def neutron_stopped(lab):
    services = [lab.service(name) for name in ("neutron-rpc", "neutron-api")]
    for service in services:
        service.kill()
    try:
        yield
    finally:
        for service in services:
            service.start(wait=False)
        for service in services:
            service.start()
