import pytest

from tests.packaging import installing


@pytest.fixture(scope="package")
def tracked():
    if not (installing.ROOT / ".git").exists():
        pytest.skip("only git knows which files belong in the packages")
    return installing.tracked()


@pytest.fixture(scope="package")
def wheel(tracked, tmp_path_factory):
    source = installing.copy(tracked, tmp_path_factory.mktemp("source"))
    return installing.build(source, "wheel")


@pytest.fixture(scope="package")
def pure_wheel(tracked, tmp_path_factory):
    source = installing.copy(tracked, tmp_path_factory.mktemp("source"))
    return installing.build(source, "wheel", **installing.NO_COMPILER)
