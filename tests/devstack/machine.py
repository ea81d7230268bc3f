"""A DevStack node in a directory: DevStack's functions, and an /etc of its own."""

import configparser
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
SCRIPTS = Path(sysconfig.get_path("scripts"))

NEUTRON_CONF = "etc/neutron/neutron.conf"
ML2_CONF = "etc/neutron/plugins/ml2/ml2_conf.ini"
AGENT_CONF = "etc/flowtap-agent/flowtap-agent.conf"
FTC_CONF = "etc/ftc/ftc.conf"
TEMPEST_CONF = "tempest/etc/tempest.conf"
HORIZON_LOCAL = "horizon/openstack_dashboard/local"

_STAND_INS = (
    *("a2query", "lsb_release", "mysql", "neutron-db-manage", "neutron-ovs-cleanup"),
    *("openstack", "pip", "sudo", "systemctl", "tox", "uuidgen"),
)
_FROM_ETC = (
    *("alternatives", "group", "iproute2", "ld.so.cache", "nsswitch.conf"),
    *("os-release", "passwd", "protocols", "services"),
)
_DIRECTORIES = (
    *(
        "etc/apache2/sites-available",
        "etc/nova",
        "etc/openvswitch",
        "etc/sudoers.d",
        "etc/systemd/system",
    ),
    *(f"{HORIZON_LOCAL}/enabled", f"{HORIZON_LOCAL}/local_settings.d"),
    *("data/venv/bin", "logs", "neutron/tools", "requirements/.venv/bin"),
    *("tempest/etc", "tmp"),
)
_LOCALRC = """
DEST={root}
DATA_DIR={root}/data
STACK_USER=root
HOST_IP=${{HOST_IP:-127.0.0.1}}
TEMPEST_VENV_UPPER_CONSTRAINTS=$DEST/requirements/upper-constraints.txt
"""


class Machine:
    def __init__(self, root, devstack, enter):
        """``enter`` makes a command one that runs in a network namespace of ours."""
        self.root, self.enter = root, enter
        self.bin = root / "data/venv/bin"
        for name in _DIRECTORIES:
            (root / name).mkdir(parents=True)
        for path in filter(Path.exists, (Path("/etc", name) for name in _FROM_ETC)):
            if path.is_dir():
                shutil.copytree(path, root / "etc" / path.name, symlinks=True)
            else:
                shutil.copy(path, root / "etc")
        hostname = subprocess.check_output(enter(["hostname"]), text=True)
        (root / "etc/hosts").write_text(f"127.0.0.1 localhost {hostname}")
        # Not a user's local.conf, nor what their own runs have left.
        own = shutil.ignore_patterns(".*", "doc", "local.conf", "localrc", "roles")
        shutil.copytree(devstack, root / "devstack", ignore=own)
        (root / "networking-flowtap").symlink_to(CHECKOUT)
        for name in _STAND_INS:
            (self.bin / name).symlink_to(HERE / "stand_in.sh")
        edit_constraints = root / "requirements/.venv/bin/edit-constraints"
        edit_constraints.symlink_to(HERE / "stand_in.sh")
        (root / "requirements/upper-constraints.txt").touch()
        (root / TEMPEST_CONF).touch()
        self._lay_out_neutron()

    def _lay_out_neutron(self):
        """What DevStack takes from Neutron's checkout. Its samples are all comment."""
        etc = self.root / "neutron/etc"
        shutil.copytree(
            Path(sysconfig.get_path("data"), "etc/neutron"), etc / "neutron"
        )
        (etc / "neutron/plugins/ml2").mkdir(parents=True, exist_ok=True)
        agents = (f"{name}_agent.ini" for name in ("dhcp", "l3", "metadata"))
        plugins = (f"neutron/plugins/ml2/{n}.ini" for n in ("ml2_conf", "ovn_agent"))
        for name in ("neutron.conf", *plugins, *agents):
            (etc / f"{name}.sample").write_text("[DEFAULT]\n")
        generator = self.root / "neutron/tools/generate_config_file_samples.sh"
        generator.symlink_to(shutil.which("true"))

    def use_real(self, *names):
        for name in names:
            (self.bin / name).unlink(missing_ok=True)
            (self.bin / name).symlink_to(shutil.which(name, path=self._path(SCRIPTS)))

    def configure(self, sample, more="", first=""):
        """Make local.conf of a sample, with lines before and after its own."""
        head, mark, body = (CHECKOUT / "devstack" / sample).read_text().partition("]]")
        ours = _LOCALRC.format(root=self.root)
        text = f"{head}{mark}\nDEST={self.root}\n{first}\n{body}{ours}{more}\n"
        (self.root / "devstack/local.conf").write_text(text)

    @staticmethod
    def _path(*first):
        return os.pathsep.join(map(str, [*first, os.defpath, "/usr/sbin:/sbin"]))

    def command(self, argv, mode="sealed", **variables):
        variables = {
            "PATH": self._path(self.bin, SCRIPTS),
            "HOME": self.root,
            "TMPDIR": self.root / "tmp",
            "DEST": self.root,
            "XTABLES_LOCKFILE": self.root / "tmp/xtables.lock",
            **variables,
        }
        confine = [HERE / "confine.sh", self.root, mode]
        return [
            *confine,
            "env",
            "-i",
            *(f"{k}={v}" for k, v in variables.items()),
            *argv,
        ]

    def run(self, argv, check=True):
        done = subprocess.run(
            self.enter(self.command(argv)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def phases(self, mode, check=True):
        (self.root / "calls").write_text("")
        return self.run([HERE / "phases.sh", mode], check)

    def calls(self, program):
        """The arguments that a stand-in got in the last run of the phases."""
        lines = (self.root / "calls").read_text().splitlines()
        calls = (line.partition(" ") for line in lines)
        return [arguments for name, _, arguments in calls if name == program]

    def ini(self, name):
        parser = configparser.ConfigParser(
            interpolation=None, strict=False, default_section=""
        )
        parser.read_string((self.root / name).read_text())
        return {section: dict(parser[section]) for section in parser.sections()}

    def start_command(self, service):
        unit = self.ini(f"etc/systemd/system/devstack@{service}.service")
        return unit["Service"]["execstart"].split()

    def firewall(self, program="iptables"):
        rules = self.run([program, "-S"]).stdout.splitlines()
        return [rule for rule in rules if not rule.startswith("-P")]

    def state(self):
        """All that the plugin may write."""
        found = {"firewall": self.firewall()}
        for top in ("etc", "horizon", "tempest"):
            for path in (self.root / top).rglob("*"):
                name = str(path.relative_to(self.root))
                if path.is_symlink():
                    found[name] = path.readlink()
                # DevStack itself appends to Apache's files on every run.
                elif path.is_file() and not name.startswith("etc/apache2"):
                    found[name] = path.read_bytes()
        return found
