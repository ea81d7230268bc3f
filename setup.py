"""Compile the gate's hot modules with mypyc. All else is in setup.cfg.

FLOWTAP_COMPILE names other files and folders to compile. Empty, it names none.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import setup

HOT = """
    flowtap/model/rules/connections.py
    flowtap/model/rules/paths.py
    flowtap/model/rules/patterns.py
    flowtap/monitor/gate/inspectors/chain.py
    flowtap/monitor/gate/judge
    flowtap/monitor/gate/protocols
    flowtap/monitor/gate/wire
"""
# No library's types are read, so that every environment builds the same code.
MYPY = (
    "--config-file=",
    "--no-site-packages",
    "--ignore-missing-imports",
    "--follow-imports=silent",
    # mypyc checks the modules as if they were one cycle of imports.
    "--disable-error-code=has-type",
)


def hot_modules():
    modules = set()
    for path in map(Path, os.environ.get("FLOWTAP_COMPILE", HOT).split()):
        if not path.exists():
            sys.exit(f"cannot compile {path}: the project has no such file or folder")
        modules.update(path.rglob("*.py") if path.is_dir() else [path])
    return sorted(str(path) for path in modules if path.name != "__init__.py")


def has_compiler():
    """Many machines have gcc, but not the headers of Python or of the C library."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    options = ("-I", sysconfig.get_path("include"), "-fsyntax-only", "-xc", "-")
    try:
        tried = subprocess.run(
            [*compiler, *options], input=b"#include <Python.h>\n", capture_output=True
        )
    except OSError:
        return False
    return tried.returncode == 0


def extensions():
    # In an editable install, a compiled module would hide each edit of its source.
    if not {"bdist_wheel", "build_ext"} & set(sys.argv):
        return []
    if not (modules := hot_modules()):
        return []
    if not has_compiler():
        print("No C compiler with Python's headers: the gate stays pure Python.")
        return []
    from mypyc.build import mypycify

    return mypycify(
        [*MYPY, *modules], group_name="flowtap.compiled", opt_level="2", debug_level="0"
    )


setup(ext_modules=extensions())
