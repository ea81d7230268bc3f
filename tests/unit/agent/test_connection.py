import types

import pytest
from os_ken.app.ofctl.exception import OFError
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as ofpp

from flowtap_agent.switch import connection


def silence_a_port(monkeypatch, mac_changes):
    """Its MAC changes so many times, each just after it was read."""
    port = types.SimpleNamespace(port_no=7, hw_addr=0, config=0)

    def send_msg(app, message, reply, reply_multi):
        if isinstance(message, ofpp.OFPPortDescStatsRequest):
            seen = types.SimpleNamespace(**vars(port))
            port.hw_addr = min(port.hw_addr + 1, mac_changes)
            return [types.SimpleNamespace(body=[seen])]
        if message.hw_addr != port.hw_addr:
            raise OFError(result="OFPPMFC_BAD_HW_ADDR")
        port.config = message.config
        return []

    monkeypatch.setattr(connection.ofctl, "send_msg", send_msg)
    connection.Switch(None, None, None).set_silent([7], True)
    return port.config


def test_a_tap_is_silenced_while_libvirt_sets_its_mac(monkeypatch):
    assert silence_a_port(monkeypatch, 2) == ofp.OFPPC_NO_RECV | ofp.OFPPC_NO_FWD


def test_a_port_that_cannot_be_silenced_is_an_error(monkeypatch):
    with pytest.raises(connection.Refused):
        silence_a_port(monkeypatch, 100)
