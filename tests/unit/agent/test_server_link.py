"""When a node has the server compare its sources."""

import time
from unittest import mock

import pytest

from flowtap import sync
from flowtap_agent.sync.server import ServerLink


@pytest.mark.parametrize(
    ("sources", "hears_casts", "briefs"),
    [
        (3, True, [False, False, False, False]),
        (40, True, [False, True, True, False]),
        (40, False, [False, False, False, False]),
    ],
)
def test_a_large_node_that_hears_casts_asks_seldom(
    monkeypatch, sources, hears_casts, briefs
):
    transport = mock.Mock(hears_casts=hears_casts, **{"call.return_value": None})
    state, enforcer = mock.MagicMock(), mock.Mock(**{"books.return_value": {}})
    state.generations.return_value = {f"port{n}": 1 for n in range(sources)}
    state.is_idle.return_value = False
    link = ServerLink(sync.Node("a", None), transport, 3, state, enforcer, mock.Mock())
    for now in (100, 103, 106, 109):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        link._check_in()
    assert [call.args[1]["brief"] for call in transport.call.call_args_list] == briefs
