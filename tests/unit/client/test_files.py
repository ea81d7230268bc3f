"""The files that commands are given."""

import json

from flowtap.client.osc import files
from tests.harness.court import RENT, document, integrity, request


def test_rules_in_another_notation_are_sent_with_a_warning(tmp_path, caplog):
    rules = document(
        [
            RENT,
            request("http", "GET", "/orders/:id", kind="look"),
            request("http", "GET", "/a%2Fb/{id}", accepts=["encoded_slash"]),
            request("mysql", "select", "shop.%"),
        ],
        [integrity("look", "json:$.user")],
    )
    (path := tmp_path / "rules.json").write_text(json.dumps(rules))
    assert files.read_rules(str(path)) == rules
    assert [message.rpartition(" ")[2] for message in caplog.messages] == [
        f"'{meant}'." for meant in ("/orders/{id}", "shop.*", "json:user")
    ]
