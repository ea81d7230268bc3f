import random

from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap_agent.compile.compiler import Compiler
from flowtap_agent.compile.pipeline import CONTRACT, INGRESS
from flowtap_agent.switch.flow_stats import FlowStats
from tests.unit.agent.memory_switch import as_dumped
from tests.unit.agent.test_compiler import random_source, topology


def some_flows():
    rng = random.Random(1)
    sources = {id: random_source(rng, id, n) for n, id in enumerate("abc", 1)}
    return Compiler().compile(sources, topology(sources)).flows


def test_an_entry_says_what_os_ken_reads_in_it():
    numbers = set()
    for flow in some_flows():
        data = b"earlier" + as_dumped(flow, meter=5) + b"later"
        ours, theirs = FlowStats.parser(data, 7), ofpp.OFPFlowStats.parser(data, 7)
        terms = {name: value for name, value, _ in flow.match}
        for register in (CONTRACT.field, INGRESS.field):
            assert ours.value(register) == terms.get(register, 0)
        numbers.add(ours.value(CONTRACT.field))
        for name, value in vars(theirs).items():
            assert str(getattr(ours, name)) == str(value)
    assert len(numbers) > 2


def test_the_entries_of_others_are_left_to_os_ken():
    data = as_dumped(next(iter(some_flows())), cookie=1)
    assert type(FlowStats.parser(data, 0)) is ofpp.OFPFlowStats
