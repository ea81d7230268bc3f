"""flowtap-pods on a node whose cluster is a directory, for tests without an API server.

`pod_nodes.Site` writes ``cluster.json`` there, and each node its announcement.
"""

import json
import logging
import sys
import threading
import time
from pathlib import Path

import msgspec

from flowtap import files
from flowtap.model.rules import Mode
from flowtap.pod_sync import STATE_DIRECTORY, Announcement
from flowtap.pods.daemon import Daemon, Settings
from flowtap.pods.tunnel import Kind
from flowtap.pods.world import Backs, Front, Pod, World
from ftc.language import schema


class Directory:
    problems = ()

    def __init__(self, path, node, changed):
        self.path, self.node = path, node
        threading.Thread(target=self.watch, args=(changed,), daemon=True).start()

    def watch(self, changed):
        seen = None
        while True:
            if seen != (seen := [p.read_bytes() for p in self.path.glob("[!.]*.json")]):
                changed()
            time.sleep(0.02)

    def world(self, arrivals, tables):
        cluster = files.load(self.path / "cluster.json")
        self.mark = cluster["mark"]
        nodes = {
            path.name.split(".")[0]: msgspec.convert(files.load(path), Announcement)
            for path in self.path.glob("[!.]*.node.json")
            if path.name.split(".")[0] != self.node
        }
        known = {u: r.addresses for n in nodes.values() for u, r in n.pods.items()}
        known |= {each.uid: each.addresses for each in arrivals}
        facts, pods = {table: [] for table in schema.CLUSTER_TABLES}, {}
        for uid, given in cluster["pods"].items():
            given["addresses"] = known.get(uid) or given.get("addresses", ())
            pods[uid] = pod = msgspec.convert(given, Pod)
            whose = uid, pod.namespace, pod.name, pod.node
            facts[schema.PODS].append((*whose, next(iter(pod.addresses), "None")))
            facts[schema.POD_IPS] += [(uid, address) for address in pod.addresses]
            facts["kubernetes:pod_labels"] += [
                (uid, *p) for p in given["labels"].items()
            ]
        fronts = msgspec.convert(cluster["fronts"], list[tuple[Front, Backs]])
        return World(pods, facts, dict(fronts), cluster["hosts"], nodes)

    def announce(self, announcement):
        path = self.path / f"{self.node}.node.json"
        files.save(path, msgspec.to_builtins(announcement))

    def report(self, alerts, links):
        pass


class Telling(Daemon):
    """Says after each pass which cluster and policy it has followed."""

    def _pass(self):
        text = self._policy.sources[0].text
        super()._pass()
        source = self._source
        files.save(source.path / f".{source.node}.seen", [source.mark, text])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    given = json.loads(sys.argv[1])
    root, node = Path(given["root"]), given["node"]
    settings = Settings(
        *(node, [root / "policy.dl"], Mode(given["mode"]), Path(STATE_DIRECTORY)),
        *(root / "log" / node, given["address"], Kind(given["across_nodes"])),
    )
    Telling(settings, lambda changed: Directory(root / "cluster", node, changed)).run()
