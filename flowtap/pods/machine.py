"""This machine's own addresses and name servers."""

import socket

import dns.resolver
import psutil


def addresses() -> set[str]:
    return {
        each.address
        for found in psutil.net_if_addrs().values()
        for each in found
        if each.family in (socket.AF_INET, socket.AF_INET6) and "%" not in each.address
    }


def name_servers() -> tuple[str, ...]:
    """A runtime gives them to a pod that has none of its own."""
    try:
        found = map(str, dns.resolver.Resolver().nameservers)
    except dns.resolver.NoResolverConfiguration:
        return ()
    return tuple(address for address in found if "%" not in address)
