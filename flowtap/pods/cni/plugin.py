#!/usr/bin/env -S python3 -IS
"""The CNI plugin ``flowtap``, which hands each call to the node's flowtap-pods.

It is copied to the node as it is, and runs with any Python 3 and no other file.
"""

import json
import os
import socket
import sys

_VERSIONS = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]
_UNDECODABLE, _TRY_AGAIN, _NOT_AVAILABLE = 6, 11, 50
_PATIENCE_SECONDS = 60


def _ask(path: str, call: object) -> "dict[str, object]":
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_PATIENCE_SECONDS)
        link.connect(path)
        link.sendall(json.dumps(call).encode() + b"\n")
        return dict(json.loads(link.makefile("rb").readline()))


def _fail(version: object, code: int, message: str) -> int:
    print(json.dumps({"cniVersion": version, "code": code, "msg": message}))
    return 1


def main() -> int:
    command = os.environ.get("CNI_COMMAND")
    if command in ("VERSION", None):
        print(json.dumps({"cniVersion": _VERSIONS[-1], "supportedVersions": _VERSIONS}))
        return 0
    try:
        config = dict(json.load(sys.stdin))
    except (TypeError, ValueError) as error:
        return _fail(
            _VERSIONS[-1], _UNDECODABLE, f"the config is no JSON object: {error}"
        )
    version = config.get("cniVersion")
    path = os.path.join(config.get("stateDirectory", "/run/flowtap-pods"), "control")
    variables = {k: v for k, v in os.environ.items() if k.startswith("CNI_")}
    try:
        answer = _ask(path, {"type": "cni", "variables": variables, "config": config})
    except (OSError, ValueError) as error:
        # The next daemon finds for itself which pods have gone, and a stack needs none.
        if command in ("DEL", "GC", "CHECK"):
            return 0
        code = _NOT_AVAILABLE if command == "STATUS" else _TRY_AGAIN
        return _fail(version, code, f"flowtap-pods does not answer at {path}: {error}")
    if answer.get("error"):
        return _fail(version, _TRY_AGAIN, f"flowtap-pods: {answer['error']}")
    if command == "ADD":
        print(json.dumps(config["prevResult"]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
