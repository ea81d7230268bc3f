"""Gives Horizon FlowTap's policy rules. Horizon runs this among its own settings."""

# ruff: noqa: F821
# mypy: disable-error-code="name-defined"
import importlib.resources

POLICY_FILES.setdefault("flowtap", "flowtap_policy.yaml")
DEFAULT_POLICY_FILES.setdefault(
    "flowtap",
    str(
        importlib.resources.files("flowtap.dashboard")
        / "conf/default_policies/flowtap.yaml"
    ),
)
