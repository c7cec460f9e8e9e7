"""A real Ceph cluster on loopback: a monitor, an OSD that keeps its objects in memory, and the S3 gateway."""

import socket
import subprocess
from contextlib import ExitStack
from uuid import uuid4

from archive_pipeline.demo.sandbox import LOOPBACK, ProcessGroups, free_port
from archive_pipeline_tests.support.waiting import wait_until

# Every address is given, so that Ceph neither looks up a monitor in DNS nor listens on another interface.
_CONFIGURATION = """
[global]
fsid = {fsid}
mon host = {monitor}
public addr = {loopback}
cluster addr = {loopback}
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {directory}
crash dir = {directory}
keyring = {directory}/keyring
admin socket =
log file =
mon cluster log file =
mon data = {directory}/mon
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.01
osd data = {directory}/osd
osd objectstore = memstore
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
rgw data = {directory}
rgw frontends = beast endpoint={loopback}:{port} ssl_endpoint={loopback}:{tls_port} {certificate}
rgw thread pool size = 8
rgw enable gc threads = false
rgw enable lc threads = false
rgw dynamic resharding = false
"""
_NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"


class Ceph:
    """The gateway is at `url`, and at `tls_url` with a certificate for 127.0.0.1 from our own `authority`."""

    def __enter__(self):
        with ExitStack() as cleanup:
            self._processes = cleanup.enter_context(ProcessGroups())
            self._start(self._processes.directory)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def add_user(self, name):
        """Returns the user's credentials, as variables of the environment."""
        key, secret = f"key-of-{name}", f"secret-of-{name}"
        user = f"--uid {name} --display-name {name} --access-key {key} --secret {secret}"
        self._run(f"radosgw-admin user create {user}")
        return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}

    def _start(self, directory):
        fsid, osd, monitor, port, tls_port = uuid4(), uuid4(), free_port(), free_port(), free_port()
        self.url, self.tls_url = f"http://{LOOPBACK}:{port}", f"https://{LOOPBACK}:{tls_port}"
        self.authority = directory / "ca.crt"
        self._environment = {"PATH": "/usr/bin:/bin", "CEPH_CONF": str(directory / "ceph.conf")}
        (directory / "ceph.conf").write_text(
            _CONFIGURATION.format(
                fsid=fsid,
                monitor=f"v2:{LOOPBACK}:{monitor}",
                loopback=LOOPBACK,
                directory=directory,
                port=port,
                tls_port=tls_port,
                certificate=f"ssl_certificate={directory}/rgw.crt ssl_private_key={directory}/rgw.key",
            )
        )
        self._run(f"{_NEW_CERTIFICATE} -keyout ca.key -out ca.crt -subj /CN=authority")
        self._run(
            f"{_NEW_CERTIFICATE} -keyout rgw.key -out rgw.crt -subj /CN=rgw -CA ca.crt -CAkey ca.key "
            f"-addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=CA:FALSE"
        )
        self._run(f"monmaptool --create --fsid {fsid} --addv a [v2:{LOOPBACK}:{monitor}] monmap")
        self._run("ceph-mon --id a --mkfs --monmap monmap")
        self._spawn("ceph-mon --id a -d", monitor)
        (directory / "osd").mkdir()
        self._run(f"ceph osd new {osd}")
        self._run(f"ceph-osd --id 0 --mkfs --osd-uuid {osd}")
        self._spawn("ceph-osd --id 0 -d")
        self._spawn("radosgw -d", port)

    def _run(self, command):
        options = {"cwd": self._processes.directory, "env": self._environment, "timeout": 120}
        result = subprocess.run(command.split(), capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr

    def _spawn(self, command, port=None):
        def listens():
            self._processes.check()
            with socket.socket() as probe:
                return probe.connect_ex((LOOPBACK, port)) == 0

        self._processes.spawn(command.split()[0], command.split(), self._environment)
        if port:
            wait_until(listens, command, timeout=120)
