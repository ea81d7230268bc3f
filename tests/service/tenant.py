"""A user who stores policies."""

from tests.api.cloud import User
from tests.harness.waiting import eventually

POLICIES = "/flowtap-policies"
NUMBERS = "".join(f"n({i})\n" for i in range(900))
# Within every limit but that of time.
RUNAWAY = NUMBERS + "".join(
    f"error(x) :- n(x), n(y), plus(x, y, z), lt(z, -{i})\n" for i in range(1, 200)
)


def rule(tag="web", action="forward", flow="tcp; tp_dst = 80"):
    return (
        f'execute[flowtap:tap(port, ids, "{flow}", "{action}")] :-\n'
        f'    flowtap:port_tags(port, "{tag}"), flowtap:port_tags(ids, "ids")\n'
    )


def url(policy, rest=""):
    return f"{POLICIES}/{policy['id']}{rest}"


def body(**attributes):
    return {"flowtap_policy": attributes}


class Tenant(User):
    def store(self, text, **attributes):
        return self("POST", POLICIES, body(text=text, **attributes))["flowtap_policy"]

    def change(self, policy, **attributes):
        return self("PUT", url(policy), body(**attributes))["flowtap_policy"]

    def read(self, policy):
        return self("GET", url(policy))["flowtap_policy"]

    def search(self, query=""):
        return self("GET", f"{POLICIES}?{query}")["flowtap_policies"]

    def tag(self, port, *tags):
        self("PUT", f"/ports/{port}/tags", {"tags": tags})

    def tagged(self, *tags, **attributes):
        """One port for each tag."""
        ports = self.ports(len(tags), **attributes)
        for port, tag in zip(ports, tags, strict=True):
            self.tag(port, tag)
        return ports

    def owned(self, policy):
        return self.find(f"owner={policy['id']}")

    def reaches(self, policy, status, sources=None, saying="", seconds=45):
        """Sooner than the lab's resync, so that a lost notification is noticed."""

        def check():
            shown = self.read(policy)
            assert shown["status"] == status, shown["status_detail"]
            assert saying in shown["status_detail"]
            if sources is not None:
                watched = [contract["src_port_id"] for contract in self.owned(policy)]
                assert sorted(watched) == sorted(sources)
            return shown

        return eventually(check, seconds)

    def clear(self):
        for policy in self.search("fields=id"):
            self("DELETE", url(policy))
        while self.made:
            self.send("DELETE", f"/ports/{self.made.pop()}")
