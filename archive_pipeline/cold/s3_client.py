"""Sends requests to the cold tier's bucket through botocore, with settings that suit older S3 servers."""

import os
import random
import re
import ssl
import threading
from contextlib import suppress
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError
from botocore.parsers import ResponseParserError

from archive_pipeline.cold.s3_errors import diagnose, is_busy
from archive_pipeline.settings.cold import ColdLocation

# The longest pauses before the repeats of one request. `Session.retry` waits out a longer outage, but it
# repeats a whole step. A step of many requests would never end on a server that turns down a few at random.
REPEAT_AFTER_SECONDS = (0.1, 0.3, 0.6)
CONNECT_SECONDS = 10
SILENCE_SECONDS = 15


class S3Client:
    """Any thread may use it. It looks for credentials at the first request, since that can block or fail."""

    def __init__(self, location: ColdLocation) -> None:
        self._location = location
        self._lock = threading.Lock()
        self._client: Any = None
        self._credentials: Any = None

    def request(self, operation: str, **arguments: object) -> dict[str, Any]:
        """Calls a method of botocore's client on our bucket, and returns the answer with its body read."""
        try:
            client = self._connected()
            answer: dict[str, Any] = getattr(client, operation)(Bucket=self._location.bucket, **arguments)
            if body := answer.get("Body"):
                answer["Body"] = body.read()
            if "Prefix" in arguments and "IsTruncated" not in answer:
                # botocore takes any page of XML for an empty listing.
                raise ResponseParserError
        except Exception as error:
            # botocore lets many errors of other libraries through.
            error_class, cause = diagnose(error, self._location)
            server = f" at {self._location.endpoint}" if self._location.endpoint else ""
            raise error_class(f"The cold tier {self._location}{server}: {self._redacted(cause)}") from None
        return answer

    def _connected(self) -> Any:
        with self._lock:
            if self._client is None:
                session = _aws_session()
                self._credentials = session.get_credentials()
                self._client = _s3_client(session, self._location.endpoint)
            return self._client

    def _redacted(self, text: str) -> str:
        """Removes the credentials, which a server or a library may have quoted."""
        secrets = []
        with suppress(Exception):
            frozen = self._credentials.get_frozen_credentials()
            secrets = f"{frozen.access_key} {frozen.secret_key} {frozen.token or ''}".split()
        for secret in secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", text)
        return text


def _aws_session() -> Any:
    """Returns a session with the credentials, the region and the authorities of the environment."""
    # Each setting has its key in the profile, its variables, a default and a type. By itself botocore knows
    # neither AWS_REGION nor the system's authorities, and takes an empty variable for a value.
    system_authorities = ssl.get_default_verify_paths().cafile
    session = botocore.session.Session(
        {
            "profile": (None, _not_empty("AWS_DEFAULT_PROFILE", "AWS_PROFILE"), None, None),
            "region": ("region", _not_empty("AWS_DEFAULT_REGION", "AWS_REGION"), None, None),
            "ca_bundle": ("ca_bundle", _not_empty("AWS_CA_BUNDLE"), system_authorities or True, None),
        }
    )
    # A missing profile is an empty one, since the credentials may come from elsewhere.
    session.full_config["profiles"].setdefault(session.profile or "default", {})
    # A host's proxy is usually for the internet, and does not reach a server on premises.
    session.set_default_client_config(Config(proxies={}))
    return session


def _not_empty(*variables: str) -> list[str]:
    return list(filter(os.getenv, variables))


def _s3_client(session: Any, endpoint: str | None) -> Any:
    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=SILENCE_SECONDS,
        # botocore would also repeat after a timeout or a bad certificate.
        retries={"mode": "standard", "total_max_attempts": 1},
        # Only our settings say where the tier is. AWS_ENDPOINT_URL may be there for another program.
        ignore_configured_endpoint_urls=True,
        # A server on premises seldom has a DNS name for each bucket.
        s3={"addressing_style": "path"} if endpoint else None,
        # The default checksum follows the body in a chunked encoding, which Ceph 16 and others reject.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = session.create_client("s3", endpoint_url=endpoint, config=config)
    client.meta.events.register_first("needs-retry.s3", _seconds_until_repeat)
    return client


def _seconds_until_repeat(
    attempts: int, response: Any, caught_exception: Exception | None, operation: Any, **_: object
) -> float | None:
    """Tells botocore when to send a request again, or with None that it is not to."""
    if response is None:
        may_pass = isinstance(caught_exception, ConnectionClosedError)
    else:
        http, answer = response
        names_a_region = "x-amz-bucket-region" in http.headers or "Region" in answer.get("Error", {})
        if 300 <= http.status_code < 400 and not names_a_region:
            # botocore would ask for the region with HeadBucket, be redirected again, and never end.
            raise ClientError(answer, operation.name)
        may_pass = is_busy(answer)
        if may_pass and http.raw.status == 200 and "text/html" in http.headers.get("Content-Type", ""):
            # botocore has taken a web page for an answer that was cut short, and made its status 500.
            raise ResponseParserError
    if may_pass and attempts <= len(REPEAT_AFTER_SECONDS):
        return REPEAT_AFTER_SECONDS[attempts - 1] * random.uniform(0.5, 1)
    return None
