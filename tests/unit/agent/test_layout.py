"""A flow that leaves the declared pipeline is refused."""

import pytest

from flowtap_agent.compile import pipeline as p
from flowtap_agent.compile.flows import Resubmit, clone
from flowtap_agent.compile.layout import LayoutError, flow
from flowtap_agent.compile.pipeline import Table


@pytest.mark.parametrize(
    ("table", "terms", "actions", "words"),
    [
        (Table.POOL, [p.ETH_SRC.equals(1)], [], "POOL.* may not match eth_src"),
        (Table.CLASSIFY, [], [clone(Resubmit(Table.STEP))], "may not reach .*STEP"),
        (Table.ADOPTED, [p.MAC.equals(1)], [], "ADOPTED.* may not match"),
    ],
)
def test_a_flow_keeps_to_its_tables_role(table, terms, actions, words):
    with pytest.raises(LayoutError, match=words):
        flow(table, 1, terms, actions)
