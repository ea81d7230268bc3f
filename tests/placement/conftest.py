"""The operator and two projects, and workers of ``ftc serve`` that place quickly."""

import contextlib
import json
import subprocess

import pytest

from flowtap.lab.layout import SCRIPTS
from tests.harness.tenant import Tenant
from tests.harness.waiting import holds

TIMING = "[placement]\ninterval = 2\nsettle_time = 12\ncalm_time = 20\n"


class Project(Tenant):
    def __init__(self, lab, user):
        super().__init__(lab, user)
        self.user = user

    def watched(self, *guests):
        for guest in guests:
            self.api.set_tags(self.api.get_port(guest.port_id), ["watched"])

    def ftc(self, *argv, status=0):
        command = [str(SCRIPTS / "ftc"), *map(str, argv)]
        done = self.lab.run(command, user=self.user, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if "json" in argv else done.stdout + done.stderr


def _project(user):
    @pytest.fixture(scope="module")
    def project(lab):
        with contextlib.closing(Project(lab, user)) as made:
            yield made

    return project


admin, demo, other = map(_project, ("admin", "demo", "alt-demo"))


@pytest.fixture(scope="module", autouse=True)
def _without_the_labs_worker(lab):
    lab.service("ftc").stop()
    yield
    lab.service("ftc").start()


class Workers:
    def __init__(self, lab, directory):
        self._lab, self._running = lab, []
        self._log, self._timing = directory / "workers.log", directory / "timing.conf"
        self._timing.write_text(TIMING)
        self._log.touch()

    @property
    def log(self):
        return self._log.read_text()

    def start(self, count=1):
        files = (self._lab.files.config("ftc"), self._timing)
        argv = [SCRIPTS / "ftc", "serve", *(f"--config-file={file}" for file in files)]
        wanted = self.log.count("Listening") + count
        with self._log.open("a") as output:
            for _ in range(count):
                worker = self._lab.popen(argv, stdout=output, stderr=subprocess.STDOUT)
                self._running.append(worker)
        assert holds(lambda: self.log.count("Listening") == wanted), self.log

    def kill(self):
        while self._running:
            worker = self._running.pop()
            worker.kill()
            worker.wait()


@pytest.fixture
def workers(lab, tmp_path):
    made = Workers(lab, tmp_path)
    yield made
    made.kill()
    print(made.log)
    assert "Traceback" not in made.log
