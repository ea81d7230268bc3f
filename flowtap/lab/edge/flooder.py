"""Flood a public address of the lab from its outside host: ``ADDRESS SECONDS``."""

import ipaddress
import itertools
import socket
import sys
import time

from flowtap.lab.edge import plan


def main(address: str, seconds: str) -> None:
    if (
        ipaddress.ip_address(address)
        not in ipaddress.ip_interface(plan.PUBLIC[4]).network
    ):
        sys.exit(f"{address} is not on the lab's external network")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        # Only the lab's own host has this address.
        sender.bind((plan.STRANGER[4], 0))
        print("flooding", flush=True)
        end = time.monotonic() + float(seconds)
        for count in itertools.count():
            if time.monotonic() > end:
                break
            sender.sendto(b"flood", (address, 1024 + count % 60000))
    print(count)


if __name__ == "__main__":
    main(*sys.argv[1:])
