"""A real API server on loopback, with etcd and the controllers of slices and owners."""

import json
import socket
import ssl
import subprocess

import httpx2
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from flowtap.lab.kubernetes import plan
from tests.harness.waiting import holds

ACCOUNT = "system:serviceaccount:flowtap:flowtap-pods"
_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": [ACCOUNT]}],
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ApiServer:
    def __init__(self, home):
        self.home, self.port, self._running = home, free_port(), {}
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self._authority = home / "apiserver.crt"

    def up(self):
        home = self.home
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (home / "key").write_bytes(key)
        (home / "tokens").write_text("admin,admin,1,system:masters\nnobody,nobody,2\n")
        (home / "audit.json").write_text(json.dumps(_AUDIT))
        self._run(
            "etcd",
            f"--data-dir={home / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        self.start(self.port)
        self.admin = self.kubeconfig("admin", token="admin")
        self._run(
            "kube-controller-manager",
            *(f"--kubeconfig={self.admin}", "--leader-elect=false", "--secure-port=0"),
            "--controllers=endpointslice-controller,garbage-collector-controller",
        )
        files = plan.CHECKOUT / "etc" / "kubernetes"
        for name in ("namespace.yaml", "rbac.yaml"):
            subprocess.run(
                ["kubectl", "apply", "--validate=strict", "-f", files / name],
                env=self._variables | {"KUBECONFIG": str(self.admin)},
                check=True,
            )

    def down(self):
        for program in list(self._running):
            self.stop(program)

    def start(self, port):
        home = self.home
        self._run(
            "kube-apiserver",
            *(f"--etcd-servers={self._etcd}", f"--cert-dir={home}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={home / 'tokens'}", "--authorization-mode=RBAC"),
            "--disable-admission-plugins=ServiceAccount",
            "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={home / 'key'}",
            f"--service-account-signing-key-file={home / 'key'}",
            f"--audit-policy-file={home / 'audit.json'}",
            f"--audit-log-path={home / 'audit.log'}",
        )
        assert holds(lambda: self._is_ready(port), pause=0.3), f"see {home}"

    def stop(self, program="kube-apiserver"):
        process = self._running.pop(program)
        process.kill()
        process.wait()

    def kubeconfig(self, name, **user):
        cluster = {"server": f"https://127.0.0.1:{self.port}"}
        cluster["certificate-authority"] = str(self._authority)
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        path = self.home / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def token(self, kind=None, name=None):
        """The nodes' account's, bound to a Node or a Pod."""
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": name}}
        path = "/api/v1/namespaces/flowtap/serviceaccounts/flowtap-pods/token"
        return self.call("POST", path, {"spec": bound if kind else {}})["status"][
            "token"
        ]

    def call(self, method, path, body=None):
        """As the administrator."""
        merge = {"Content-Type": "application/merge-patch+json"}
        headers = merge if method == "PATCH" else {}
        answer = self._http.request(method, path, json=body, headers=headers)
        assert answer.is_success, answer.text
        return answer.json()

    def create(self, path, item):
        made = self.call("POST", path, item)
        if "status" in item:
            status = f"{path}/{item['metadata']['name']}/status"
            made = self.call("PATCH", status, {"status": item["status"]})
        return made

    def requests(self):
        """What the nodes' account has asked for, in order."""
        records = map(
            json.loads, (self.home / "audit.log").read_text().split("\n")[:-1]
        )
        return [r for r in records if r["stage"] == "RequestReceived"]

    @property
    def _variables(self):
        return {"PATH": plan.search_path(), "HOME": str(self.home)}

    def _run(self, *argv):
        with (self.home / f"{argv[0]}.log").open("a") as log:
            self._running[argv[0]] = subprocess.Popen(
                argv, env=self._variables, stdout=log, stderr=log
            )

    def _is_ready(self, port):
        assert self._running["kube-apiserver"].poll() is None, f"see {self.home}"
        try:
            self._http = httpx2.Client(
                base_url=f"https://127.0.0.1:{port}",
                verify=ssl.create_default_context(cafile=self._authority),
                headers={"Authorization": "Bearer admin"},
                timeout=60,
            )
            return self._http.get("/readyz").is_success
        except (OSError, httpx2.HTTPError):
            return False
