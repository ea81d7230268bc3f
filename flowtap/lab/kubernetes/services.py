"""The daemons of the cluster's control plane and of its nodes."""

from collections.abc import Callable

from flowtap.lab import daemon, layout
from flowtap.lab.daemon import Kind, Service
from flowtap.lab.host import Argv
from flowtap.lab.kubernetes import config, plan

_ETCD = "http://127.0.0.1:2379"


def _etcd(service: Service) -> Argv:
    return ["etcd", f"--data-dir={plan.home(service.files) / 'etcd'}"]


def _api_server(service: Service) -> Argv:
    key = config.key(service.files)
    return [
        "kube-apiserver",
        f"--etcd-servers={_ETCD}",
        f"--advertise-address={layout.CONTROL_ADDRESS}",
        f"--cert-dir={plan.home(service.files)}",
        f"--token-auth-file={config.tokens(service.files)}",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction",
        "--allow-privileged",
        f"--service-cluster-ip-range={','.join(plan.SERVICE_RANGES)}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        f"--kubelet-client-certificate={key}",
        f"--kubelet-client-key={key}",
        "--kubelet-preferred-address-types=InternalIP",
        # Otherwise it waits a minute for its watchers to leave.
        "--shutdown-watch-termination-grace-period=1s",
    ]


def _alone(service: Service) -> Argv:
    """With no election, it outlives an outage of the API server."""
    login = plan.kubeconfig(service.files, service.name)
    options = "--leader-elect=false", "--secure-port=0"
    return [service.name, f"--kubeconfig={login}", *options]


def _controller_manager(service: Service) -> Argv:
    return [
        *_alone(service),
        "--use-service-account-credentials",
        f"--service-account-private-key-file={config.key(service.files)}",
        f"--root-ca-file={config.authority(service.files)}",
        "--flex-volume-plugin-dir=/run/volume-plugins",
        "--kube-api-qps=200",
    ]


def _kind(
    argv: Callable[[Service], Argv],
    is_ready: Callable[[Service], bool],
    *needs: str,
    node: str | None = None,
) -> Kind:
    return Kind(
        argv,
        is_ready,
        needs,
        nodes=lambda options: [None] if "kubernetes" in options.features else [],
        env=lambda service: plan.variables(service.files),
        machine=node and plan.machine(node),
    )


def _api_is_ready(service: Service) -> bool:
    probe = "kubectl", "get", "--raw=/readyz", "--request-timeout=10s"
    return (
        "Serving securely" in service.output()
        and not service.host.run(probe, env=plan.variables(service.files)).returncode
    )


def _of_node(number: int) -> dict[str, Kind]:
    name = plan.node_name(number)

    def configured(program: str, service: Service) -> Argv:
        return [program, f"--config={service.files.config(service.name)}"]

    def kubelet(service: Service) -> Argv:
        return [
            *configured("kubelet", service),
            f"--kubeconfig={plan.kubeconfig(service.files, name)}",
            f"--node-ip={','.join(plan.addresses(number))}",
        ]

    return {
        f"{name}-containerd": _kind(
            lambda service: configured("containerd", service),
            daemon.logs("containerd successfully booted"),
            node=name,
        ),
        f"{name}-kubelet": _kind(kubelet, daemon.logs("Started kubelet"), node=name),
        f"{name}-proxy": _kind(
            lambda service: configured("kube-proxy", service),
            daemon.logs("Caches are synced"),
            f"{name}-kubelet",
            node=name,
        ),
    }


KINDS = {
    "etcd": _kind(_etcd, daemon.logs("ready to serve client requests")),
    "kube-apiserver": _kind(_api_server, _api_is_ready, "etcd"),
    "kube-controller-manager": _kind(
        _controller_manager, daemon.logs("Caches are synced"), "kube-apiserver"
    ),
    "kube-scheduler": _kind(
        _alone, daemon.logs("Starting Kubernetes"), "kube-apiserver"
    ),
    **{name: kind for n in plan.NUMBERS for name, kind in _of_node(n).items()},
}
