"""Log in to both APIs, and start the tasks. None of them waits for another."""

import argparse
import logging
from pathlib import Path

from flowtap.client.api import Client
from flowtap.pods.cloud.cluster import ClusterTables
from flowtap.pods.cloud.enforcer import RETRY_SECONDS, Enforcer
from flowtap.pods.cloud.follower import Follower
from flowtap.pods.cloud.forwarder import Forwarder
from flowtap.pods.cloud.project import Project
from flowtap.pods.cloud.publisher import Publisher
from flowtap.pods.cloud.task import Task
from flowtap.pods.policy import PolicyFiles
from ftc.cloud import session
from ftc.cluster import inventory
from ftc.cluster.api import Api
from ftc.scope import Scope

LOG = logging.getLogger(__name__)

_POLL_SECONDS = 1
_CALL_SECONDS = 60


def start(
    files: PolicyFiles,
    kubeconfig: Path | None,
    namespace: str,
    cloud: str | None,
    owner: str | None,
) -> None:
    """Raises `FtcError`."""
    api = Api(kubeconfig)
    owner = owner or _name_of(api)
    login = argparse.Namespace(os_cloud=cloud, api_timeout=_CALL_SECONDS)
    client = Client(session.connect(login))
    # A member's view, even with an admin's credential, as every node is told of it.
    scope = Scope(session.choose_scope(client.connection, None, False).project_id)
    project = Project(client, scope, owner)
    LOG.info("Serving the project %s, as the owner %s", scope.project_id, owner)

    following = Task("Following the cloud", _POLL_SECONDS)
    enforcing = Task("Applying the policy", RETRY_SECONDS)
    publishing = Task("Publishing the cloud's tables", _POLL_SECONDS)
    forwarding = Task("Forwarding alerts and links", _POLL_SECONDS)

    def cloud_changed() -> None:
        enforcing.wake()
        publishing.wake()

    cluster = ClusterTables(api, namespace, enforcing.wake)
    follower = Follower(files, project, cloud_changed)
    following.start(follower.step)
    enforcing.start(Enforcer(follower, cluster, project, files.mode).step)
    publishing.start(Publisher(api, namespace, scope, follower).step)
    forwarding.start(Forwarder(api, namespace, cluster, client).step)


def _name_of(api: Api) -> str:
    """Two clusters of one project must not take each other's contracts."""
    namespaces, _ = api.list(inventory.KINDS["namespaces"])
    return f"kubernetes-{namespaces['', 'kube-system'].metadata.uid}"
