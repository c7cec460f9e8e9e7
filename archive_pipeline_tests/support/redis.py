"""A real Redis on loopback, which a test may kill and start again."""

import subprocess

from redis import Redis, RedisError

from archive_pipeline.demo.sandbox import LOOPBACK, ProcessGroups, free_port
from archive_pipeline_tests.support.commands import clean_environment
from archive_pipeline_tests.support.waiting import wait_until

PASSWORD = "the-brokers-passw0rd"


class RedisServer:
    """It keeps nothing over a restart but what `client.save()` wrote.

    `url` is its plain port, and `tls_url` its TLS port, whose `certificate` is for 127.0.0.1 alone.
    """

    def __enter__(self):
        self._processes = ProcessGroups().__enter__()
        self._port, self._tls_port = free_port(), free_port()
        self.url = f"redis://:{PASSWORD}@{LOOPBACK}:{self._port}/0"
        self.tls_url = f"rediss://:{PASSWORD}@{LOOPBACK}:{self._tls_port}/0"
        self.client = Redis.from_url(self.url)
        self.certificate = self._processes.directory / "redis.crt"
        request = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout redis.key -out redis.crt -days 2 "
            f"-subj /CN=redis -addext subjectAltName=IP:{LOOPBACK}"
        )
        subprocess.run(request.split(), cwd=self._processes.directory, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self._processes.__exit__()

    @property
    def process(self):
        return self._processes.programs["redis"]

    def start(self):
        options = (
            f"--bind {LOOPBACK} --port {self._port} --requirepass {PASSWORD} --tls-port {self._tls_port} "
            "--tls-cert-file redis.crt --tls-key-file redis.key --tls-auth-clients no"
        )
        self._processes.spawn("redis", ["redis-server", *options.split(), "--save", ""], clean_environment())
        wait_until(self._answers)
        (self._processes.directory / "dump.rdb").unlink(missing_ok=True)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        self._processes.check()
        try:
            return self.client.ping()
        except RedisError:
            return False
