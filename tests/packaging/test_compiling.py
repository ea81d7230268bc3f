"""The gate runs from a wheel, compiled or not, and a checkout is never compiled."""

import contextlib
import sys
import zipfile
from pathlib import Path

import pytest

from tests.gate import policy
from tests.gate.rig import Gate, Network
from tests.packaging.installing import Venv, build, copy, run

EDITABLE = "import setuptools.build_meta as backend; backend.build_editable('.')"


def has_compiled_modules(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return any(name.endswith(".so") for name in archive.namelist())


def test_an_editable_install_compiles_nothing(tracked, tmp_path):
    source = copy(tracked, tmp_path)
    run(sys.executable, "-c", EDITABLE, cwd=source)
    (wheel,) = source.glob("*.whl")
    assert not has_compiled_modules(wheel) and not list(source.rglob("*.so"))


def test_a_compiler_without_headers_counts_as_none(tracked, tmp_path):
    source = copy(tracked, tmp_path / "source")
    assert not has_compiled_modules(build(source, "wheel", CC="cc -nostdinc"))


# Its time includes the compiler's.
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "kind", ["pure_wheel", pytest.param("wheel", marks=pytest.mark.slow)]
)
def test_the_gate_enforces_with_only_what_its_extra_installs(
    request, kind, tmp_path, monkeypatch
):
    wheel = request.getfixturevalue(kind)
    venv = Venv(tmp_path / "venv", f"{wheel}[monitor]")
    monkeypatch.setattr(sys, "executable", str(venv.python))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Network()))
        gate = Gate(network, tmp_path, "--no-zeek")
        stack.callback(gate.stop)
        gate.assign({10: policy.web("out")})
        for path, status in ((b"/ok/a", b"200"), (b"/admin", b"403")):
            with network.red.connect() as client:
                client.sendall(b"GET %s HTTP/1.1\r\nHost: shop\r\n\r\n" % path)
                assert client.recv(4096).split()[1] == status
        loaded = Path(f"/proc/{gate.process.pid}/maps").read_text()
    assert f"{venv.path}/lib/" in loaded
    assert ("/flowtap/compiled__mypyc" in loaded) == (kind == "wheel")
