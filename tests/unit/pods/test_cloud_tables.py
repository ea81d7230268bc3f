"""The cloud's tables must fit into a ConfigMap."""

import random

import pytest

from flowtap.pods.cloud.publisher import packed
from ftc.errors import FtcError
from ftc.scope import Scope


def test_too_many_rows_are_refused_with_the_largest_table():
    noise = random.Random(0)
    rows = [(str(n), noise.randbytes(100).hex()) for n in range(11_000)]
    assert len(packed({"flowtap:port_tags": rows[:100]}, Scope("shop"))) < 2**20
    with pytest.raises(FtcError, match=r"holds 1,048,576.*port_tags has 11,000 rows"):
        packed({"flowtap:monitors": [], "flowtap:port_tags": rows}, Scope("shop"))
