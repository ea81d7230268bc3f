import json

from flowtap import sync
from flowtap.model.contract import Action, Terms

SOURCE = sync.Source(
    "p",
    7,
    "fa:16:3e:00:00:01",
    1450,
    True,
    sync.Node("a", "192.0.2.1"),
    (sync.Node("b"),),
    (sync.Channel(5, "m", "fa:16:3e:00:00:02", None, 9, sync.Readiness.UNUSABLE),),
    (sync.Contract("c", 1, 5, Terms("udp", ("tp_dst = 1",), Action.REDIRECT)),),
)


def test_a_message_survives_json():
    decoded = sync.decode(sync.Source, json.loads(json.dumps(sync.encode(SOURCE))))
    assert decoded == SOURCE
    assert decoded.contracts[0].terms.action is Action.REDIRECT


def test_a_peer_of_another_release_may_know_more_fields_or_fewer():
    message = sync.encode(SOURCE)
    message["colour"] = "green"
    del message["contracts"][0]["terms"]["order"]
    assert sync.decode(sync.Source, message) == SOURCE
