"""What a newcomer can do in Horizon with the store that the demo has left running."""

import shlex
import textwrap

from flowtap.lab.lab import Lab
from flowtap.lab.store.deployment import Store

SENSOR = "sensor"
SOURCE = "customers"
POLICY = f"""\
execute[flowtap:tap(port, ids, "tcp; tp_dst = 3306", "forward")] :-
    flowtap:port_tags(port, "database"), flowtap:port_tags(ids, "{SENSOR}")
"""
FORBIDDEN = "/admin"


def command(lab: Lab, words: str) -> str:
    """As it is typed in the checkout."""
    chosen = "" if lab.name == "default" else f"FLOWTAP_LAB={lab.name} "
    return f"sudo {chosen}.venv/bin/flowtap-lab {words}"


class Tour:
    def __init__(self, store: Store) -> None:
        self._lab = store.lab
        store.add_sensor(SENSOR)
        front = f"http://{store.addresses['contract-update']}"
        rental = '{"user": "bob", "dvd": 3}'
        #: The commands that the customer runs.
        self.rent = ["curl", "-i", "--json", rental, f"{front}/rentals"]
        self.trespass = ["curl", "-i", "-m", "10", front + FORBIDDEN]

    def steps(self) -> str:
        rent, trespass = (
            command(self._lab, f"vm exec {SOURCE} -- {shlex.join(argv)}")
            for argv in (self.rent, self.trespass)
        )
        return f"""\
Log in as demo, which opens Project > Network > FlowTap.

1. Contracts > Create Contract. Choose the source {SOURCE} and the destination {SENSOR}.
2. Once it is Active, rent a DVD, and watch the contract's counters move:

     {rent}

3. Policies > Create Policy. Paste this, press Preview, and then Save Policy:

{textwrap.indent(POLICY, "     ")}
4. Send a request that the policy dvd-store does not allow. It gets a 403:

     {trespass}

5. Find GET {FORBIDDEN} under Alerts, and on the Service graph.
"""
