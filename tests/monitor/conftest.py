import pytest

from tests.harness.daemon import Bench


@pytest.fixture(scope="module")
def bench():
    made = Bench()
    yield made
    made.close()
