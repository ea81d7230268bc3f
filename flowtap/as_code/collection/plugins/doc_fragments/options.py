"""The modules' options, for ansible-doc."""

from flowtap.as_code.ansible import documentation


class ModuleDocFragment:
    CONTRACT = documentation("contract")
    MEMBER = documentation("member")
    MONITOR = documentation("monitor")
    POLICY = documentation("policy")
