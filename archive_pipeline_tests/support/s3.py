"""A server that speaks S3 on loopback, which can be told to answer with errors. It is moto's."""

import logging
import os
import secrets
import threading

from archive_pipeline.demo.sandbox import LOOPBACK

# No client may look for credentials or a region anywhere else.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "AKIATESTKEYOFOURTESTS",
    "AWS_SECRET_ACCESS_KEY": "secret-of-our-tests",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": LOOPBACK,
    "no_proxy": LOOPBACK,
}


def use_environment(monkeypatch, **more):
    """Leaves this process and its commands no settings of S3 but ours."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in (ENVIRONMENT | more).items():
        monkeypatch.setenv(name, str(value))


class S3Server:
    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server(LOOPBACK, 0, self._answer, threaded=True)
        self.host, self.port = LOOPBACK, self._server.port
        self.url = f"http://{LOOPBACK}:{self.port}"
        # Each request's WSGI environment.
        self.requests = []
        self.error_for = lambda method, path: None
        """Returns a status and an S3 error code with which to turn a request down, or None.

        In place of the code it may return the whole body, as bytes.
        """

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, environment, start_response):
        self.requests.append(environment)
        if error := self.error_for(environment["REQUEST_METHOD"], environment["PATH_INFO"]):
            content_type = "text/html" if "html" in str(error[1]) else "application/xml"
            start_response(f"{error[0]} Error", [("Content-Type", content_type)])
            if isinstance(error[1], bytes):
                return [error[1]]
            key = ENVIRONMENT["AWS_ACCESS_KEY_ID"]
            return [f"<Error><Code>{error[1]}</Code><Message>Not for {key}</Message></Error>".encode()]
        return self._moto(environment, start_response)


class Bucket:
    """A new one, with the methods of cold.py's `Directory`. The product reaches it through `port`."""

    def __init__(self, server, port, downloads):
        import boto3

        self.name, self._downloads = f"bucket-{secrets.token_hex(4)}", downloads
        self.client = boto3.Session().client("s3", endpoint_url=server.url)
        self.client.create_bucket(Bucket=self.name)
        self.settings = {
            "data.cold.url": f"s3://{self.name}/cold/tier/",
            "data.cold.endpoint": f"http://{LOOPBACK}:{port}",
        }

    def path_of(self, name):
        """Of a copy."""
        path = self._downloads / name.replace("/", "_")
        path.write_bytes(self.client.get_object(Bucket=self.name, Key=f"cold/tier/{name}")["Body"].read())
        return path

    def files(self):
        listing = self.client.list_objects_v2(Bucket=self.name, Prefix="cold/tier/")
        keys = [each["Key"] for each in listing.get("Contents", [])]
        return {self.path_of(key.removeprefix("cold/tier/")) for key in keys if key.endswith(".parquet")}
