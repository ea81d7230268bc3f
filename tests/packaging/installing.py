"""Build the project's packages, and install them where nothing else is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARE = "share/networking-flowtap"
PACKAGES = ("flowtap", "flowtap_agent", "flowtap_tempest_plugin", "ftc")
NO_COMPILER = {"CC": "/nonexistent/cc"}


def run(*argv, cwd="/", status=0, **env):
    """Run a command that cannot see the checkout, and return all that it printed."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "OS_", "GIT_DIR", "GIT_INDEX"))
    }
    done = subprocess.run(
        argv,
        cwd=cwd,
        env=inherited | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def tracked():
    listing = run("git", "-c", f"safe.directory={ROOT}", "ls-files", "-z", cwd=ROOT)
    return [name for name in listing.split("\0") if (ROOT / name).is_file()]


def copy(names, source):
    """A build in the checkout would take in what earlier ones left there."""
    for name in names:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    return source


def build(source, kind, **env):
    output = source.with_name(f"{source.name}-{kind}")
    options = ("--no-isolation", f"--{kind}", "--outdir", output)
    run(sys.executable, "-m", "build", *options, source, **env)
    (package,) = output.iterdir()
    return package


class Venv:
    """A new virtual environment with one requirement installed."""

    def __init__(self, path, requirement, pip=False, **env):
        self.path, self.bin, self.share = path, path / "bin", path / SHARE
        self.python = self.bin / "python"
        run(sys.executable, "-m", "venv", path)
        installer = ("-m", "pip", "install") if pip else (ROOT / "tools/pip-install",)
        options = ("-q", "-c", ROOT / "constraints.txt")
        run(self.python, *installer, *options, requirement, **env)

    def run(self, command, *arguments, **options):
        return run(self.bin / command, *arguments, **options)

    def has(self, module):
        found = f"import importlib.util as u; print(bool(u.find_spec({module!r})))"
        return self.run("python", "-c", found).strip() == "True"

    def files(self):
        """The project's files and their contents, less what installers add."""
        (site,) = self.path.glob("lib/python*/site-packages")
        (metadata,) = site.glob("networking_flowtap-*.dist-info")
        paths = [metadata / "METADATA", metadata / "entry_points.txt"]
        for top in (self.share, *(site / name for name in PACKAGES)):
            paths += top.rglob("*")
        return {
            str(path.relative_to(self.path)): path.read_bytes()
            for path in paths
            if path.is_file() and path.suffix not in (".pyc", ".so")
        }
