"""Hand over to the installed FlowTap, so that the modules are as new as it is."""

import json
import sys

from ansible.module_utils.basic import AnsibleModule, missing_required_lib


def start(noun: str) -> None:
    try:
        from flowtap.as_code.ansible import main
    except ImportError as error:
        # Without the options, an AnsibleModule would fail for each that is given.
        message = f"{missing_required_lib('networking-flowtap')} ({error})"
        print(json.dumps({"failed": True, "msg": message}))
        sys.exit(1)
    main(noun, AnsibleModule)
