"""The story of the flood, which checks each of its own claims."""

import pytest

from flowtap.lab.demo.flood import Flood
from flowtap.lab.options import Options


@pytest.mark.slow
def test_the_edge_keeps_a_flood_from_the_network_node(make_lab, capsys):
    Flood(make_lab(Options(nodes=2, features={"edge"}))).tell()
    said = capsys.readouterr().out
    assert said.count("Frames at the network node") == 2
    assert "It is dropped at the edge." in said
