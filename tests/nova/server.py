"""One of Nova's servers, as a tenant and an admin handle it."""

from tests.harness.waiting import eventually, holds

# An emulated guest takes its time.
BOOT_SECONDS = 180


class Server:
    def __init__(self, cloud, ports, **attrs):
        self.compute = cloud.tenant.connection.compute
        self.network, self.ports = cloud.tenant.api, ports
        self.admin = cloud.lab.connect("admin").compute
        self.id = self.compute.create_server(
            networks=[{"port": port.id} for port in ports], **attrs
        ).id
        self.wait()

    def read(self):
        return self.admin.get_server(self.id)

    def wait(self, status="ACTIVE"):
        def settled():
            now = self.read()
            if now.status == "ERROR":
                raise RuntimeError(now.fault)
            assert (now.status, now.task_state) == (status, None)

        eventually(settled, BOOT_SECONDS, pause=1)

    def reboot(self, how):
        self.compute.reboot_server(self.id, how)
        self.wait()

    def migrate(self):
        before = self.read().compute_host
        self.admin.live_migrate_server(self.id, block_migration=True)
        self.wait()
        assert self.read().compute_host != before
        # Neutron's agent skips a port while it has two bindings, and is not told when
        # the old one goes.
        for port in self.ports:
            self.network.update_port(port.id, description=f"has left {before}")

    def close(self):
        self.compute.delete_server(self.id)
        assert holds(lambda: not self.compute.find_server(self.id), pause=1)
