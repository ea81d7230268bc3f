"""Whatever is not derived from `Terms` still has each of them."""

import argparse

import pytest

from flowtap.client.osc import contract, options
from flowtap.model.contract import TERMS, Action, defaults_for, fixed_by, misfit
from flowtap.server.db.models import FlowTap
from ftc.compile.contract import FIELDS


def test_the_table_the_cli_and_ftc_have_every_term():
    parser = argparse.ArgumentParser()
    options.add_terms(parser, creating=True)
    for names in (
        FlowTap.__table__.columns.keys(),
        {*vars(parser.parse_args([])), "provider"},
        contract._TABLE.headings(long=True),
        FIELDS,
    ):
        assert TERMS.keys() - set(names) == set()


@pytest.mark.parametrize(
    ("action", "values", "name"),
    [
        ("forward", {"failure_mode": "open"}, "failure_mode"),
        ("forward", {"failure_mode": "closed", "snaplen": 64}, None),
        ("redirect", {"delivery": "plain"}, "delivery"),
        ("redirect", {"snaplen": 64}, "snaplen"),
        ("redirect", {"max_kbps": 64}, "max_kbps"),
        ("redirect", {"delivery": "vlan", "failure_mode": "open"}, None),
    ],
)
def test_which_terms_fit_an_action(action, values, name):
    assert misfit(action, values) is TERMS.get(name)


@pytest.mark.parametrize("action", Action)
def test_an_actions_defaults_fit_it(action):
    assert fixed_by(action).items() <= defaults_for(action).items()
