import functools

import pytest

from tests.packaging import installing

KINDS = ("wheel", "sdist", "git")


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


@pytest.fixture(scope="package")
def sdist(tracked, tmp_path_factory):
    source = installing.copy(tracked, tmp_path_factory.mktemp("source"))
    return installing.build(source, "sdist")


@pytest.fixture(scope="package")
def git_url(tracked, tmp_path_factory):
    repository = installing.copy(tracked, tmp_path_factory.mktemp("repository"))
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        installing.run(*git, *words, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="package")
def install(wheel, sdist, git_url, tmp_path_factory):
    """Gives the environment that has one kind of package, with one extra or none."""
    sources = {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": git_url}

    @functools.cache
    def install(kind, extra=""):
        return installing.Venv(
            tmp_path_factory.mktemp(f"{kind}-{extra}"),
            f"networking-flowtap[{extra}] @ {sources[kind]}",
            # One goes through pip itself, which is what most users have.
            pip=kind == "sdist",
            # And one finds no compiler.
            **(installing.NO_COMPILER if kind == "git" else {}),
        )

    return install


@pytest.fixture(scope="package")
def installs(install):
    return {kind: install(kind) for kind in KINDS}


@pytest.fixture(params=KINDS)
def plain(request, install):
    return install(request.param)
