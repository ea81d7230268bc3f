"""The one compiled module. All else is in setup.cfg."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        # Optional, since the gate works without it and no other part uses it.
        Extension(
            "flowtap.monitor.gate._relay",
            ["flowtap/monitor/gate/_relay.c"],
            extra_compile_args=["-O3", "-g0"],
            optional=True,
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
