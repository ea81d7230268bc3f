import contextlib
import os

import pytest

from tests.harness.pod_nodes import Site


@pytest.fixture(scope="module")
def make_site():
    if os.geteuid():
        pytest.skip("only root can make pods")
    with contextlib.ExitStack() as undo:
        yield lambda *a, **k: undo.enter_context(contextlib.closing(Site(*a, **k)))
