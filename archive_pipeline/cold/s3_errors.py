"""Names the likely cause of a failed S3 request, and decides whether it is worth waiting for."""

import socket
import ssl
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from archive_pipeline.cold.errors import TierDenied, TierFailure, TierOutage
from archive_pipeline.settings.cold import ColdLocation
from archive_pipeline.settings.system import Key


class NoSuchBucket(TierFailure):
    """The server does not have the bucket."""


class NoSuchKey(TierFailure):
    """The bucket does not have the object."""


class EmptyRange(TierFailure):
    """The object ends before the first byte that we asked for."""


Diagnosis = tuple[type[TierFailure], str]

_NOT_S3 = f"the answer is not that of an S3 server. Check the host and the port in {Key.COLD_ENDPOINT}."
_NEEDS_HTTPS = " A port with TLS needs https://."
_UNTRUSTED = "we don't trust the server's certificate"
_RENEW = "Renew it, or correct this host's clock."
_ADD_AUTHORITY = "Set AWS_CA_BUNDLE to a PEM file with the authority that issued it."
_WRONG_KEY = "the server does not know our access key. Check AWS_ACCESS_KEY_ID, or the AWS profile."
_WRONG_TOKEN = "our session token is wrong or has expired. Renew AWS_SESSION_TOKEN, or unset it."
_WRONG_REGION = "the bucket is probably in another region. Set AWS_REGION, and unset AWS_DEFAULT_REGION."
_NO_ROOM = "the storage is full, or a quota is used up. Ask its administrator for more space."
_TOO_LARGE = "the server, or a proxy before it, limits the size of a request. Raise that limit to 256 MB."
# The causes by S3's error code, or else by the HTTP status.
_CAUSES = {
    "InvalidAccessKeyId": _WRONG_KEY,
    "InvalidClientTokenId": _WRONG_KEY,
    "SignatureDoesNotMatch": (
        "the secret key is wrong, or a proxy changes our requests. Check AWS_SECRET_ACCESS_KEY, or the AWS "
        "profile."
    ),
    "ExpiredToken": _WRONG_TOKEN,
    "InvalidToken": _WRONG_TOKEN,
    "RequestTimeTooSkewed": "this host's clock differs too much from the server's. Synchronize them.",
    "AuthorizationHeaderMalformed": _WRONG_REGION,
    "IllegalLocationConstraintException": _WRONG_REGION,
    "InvalidRegion": _WRONG_REGION,
    "PermanentRedirect": _WRONG_REGION,
    "InvalidBucketName": f"the server does not accept the bucket's name. Check {Key.COLD_URL}.",
    "InvalidObjectState": "a file is in a storage class that can't be read at once. Move it back.",
    "UserSuspended": "our user is suspended. Ask the storage's administrator to enable it.",
    "QuotaExceeded": _NO_ROOM,
    "507": _NO_ROOM,
    "EntityTooLarge": _TOO_LARGE,
    "413": _TOO_LARGE,
}
_PERMISSIONS = {
    "ListObjectsV2": "s3:ListBucket for this prefix",
    "GetObject": "s3:GetObject under this prefix",
    "PutObject": "s3:PutObject under this prefix",
    "DeleteObject": "s3:DeleteObject under this prefix",
}
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_BUSY_CODES = (
    "RequestTimeout",
    "OperationAborted",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "BadDigest",
    "Throttling",
    "IDPCommunicationError",
)
_NETWORK_ERRORS = (
    boto.ConnectionError,
    boto.ConnectionClosedError,
    boto.ReadTimeoutError,
    boto.ResponseStreamingError,
    boto.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)
# These sources of credentials are services on the network.
_ROLE_PROVIDERS = ("iam-role", "container-role")
# OpenSSL gives these reasons for a plain answer, and these words when the two sides' settings do not fit.
_NOT_TLS_REASONS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_DISAGREEMENT_WORDS = ("HANDSHAKE_FAILURE", "PROTOCOL", "CERTIFICATE", "TOO_SMALL", "UNSAFE")


def is_busy(answer: Mapping[str, Any]) -> bool:
    """Tells whether the server has turned down a request that it may accept later."""
    status, code = answer["ResponseMetadata"]["HTTPStatusCode"], answer.get("Error", {}).get("Code")
    return status in _BUSY_STATUSES or status > 507 or code in _BUSY_CODES


def diagnose(error: Exception, location: ColdLocation) -> Diagnosis:
    """Returns our class for an error of botocore, and a text with the cause and the remedy."""
    if isinstance(error, boto.ClientError):
        return _of_answer(error.response, error.operation_name)
    if isinstance(error, ResponseParserError):
        return TierFailure, _NOT_S3
    if isinstance(error, _NETWORK_ERRORS):
        return _of_tls(error) or _of_network(error, location.endpoint)
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return TierFailure, (
            "we found no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or an AWS_PROFILE "
            "that is in ~/.aws, or give this host a role."
        )
    if isinstance(error, boto.CredentialRetrievalError) and error.kwargs["provider"] in _ROLE_PROVIDERS:
        return TierOutage, "the service that gives this host its role's credentials does not answer."
    if "Invalid header value" in str(error):
        # That message quotes the header, which has the key and a signature.
        return TierFailure, "the access key or the token has a line break in it. Remove it."
    if str(error).startswith(("Invalid endpoint", "Custom endpoint")):
        return TierFailure, (
            f"the server's address is not valid. Check the port in {Key.COLD_ENDPOINT}. If the host's name "
            "has an underscore, write another name of the server, or its IP address."
        )
    return TierFailure, f"{_one_line(error)}. Check the AWS_ variables and the AWS profile."


def _of_answer(answer: Mapping[str, Any], operation: str) -> Diagnosis:
    status, error = answer["ResponseMetadata"]["HTTPStatusCode"], answer.get("Error", {})
    code, message = error.get("Code") or str(status), _one_line(error.get("Message") or "")
    # Where the answer has no code, botocore puts the status in its place.
    is_s3 = code != str(status)
    said = f"It answered {operation} with {status}{f' {code}' * is_s3}{f': {message}' * bool(message)}."
    if code == "NoSuchBucket":
        return NoSuchBucket, f"there is no such bucket. Check {Key.COLD_URL}."
    if code == "NoSuchKey" and operation != "ListObjectsV2":
        return NoSuchKey, said
    if status == 416:
        return EmptyRange, said
    if cause := _CAUSES.get(code) or _CAUSES.get(str(status)):
        return TierFailure, f"{cause} {said}"
    if is_busy(answer):
        return TierOutage, f"the server is overloaded or out of order. {said}"
    if code == "AccessDenied":
        permission = _PERMISSIONS.get(operation, f"sts:{operation}")
        return TierDenied, f"access is denied. Our user needs {permission}. {said}"
    if status < 400:
        return TierFailure, (
            f"the server redirects us. Check AWS_REGION, and the scheme and the host in {Key.COLD_ENDPOINT}. "
            f"{said}"
        )
    if not is_s3:
        hint = _NEEDS_HTTPS if status == 400 else ""
        return TierFailure, f"{_NOT_S3}{hint} {said}"
    return TierFailure, f"the server does not accept our request. {said}"


def _of_tls(error: Exception) -> Diagnosis | None:
    """Explains an error that comes from the settings of TLS. A lost connection is not one."""
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            fault = _one_line(cause.verify_message)
            remedy = _RENEW if "expired" in fault or "not yet valid" in fault else _ADD_AUTHORITY
            return TierFailure, f"{_UNTRUSTED}: {fault}. {remedy}"
        # urllib3 checks the name itself, and its error has no public class.
        if "doesn't match" in str(cause):
            return TierFailure, (
                f"{_UNTRUSTED}: it is for another name. In {Key.COLD_ENDPOINT}, write a name that the "
                "certificate has."
            )
    if not isinstance(error, boto.SSLError):
        return None
    # These attributes of an `ssl.SSLError` are OpenSSL's names for the part that failed, and for the cause.
    library, reason = (getattr(causes[-1], name, None) or "" for name in ("library", "reason"))
    is_unreadable = isinstance(causes[-1], FileNotFoundError | IsADirectoryError | PermissionError)
    if is_unreadable or library in ("X509", "PEM"):
        return TierFailure, "we can't read the trusted certificates. AWS_CA_BUNDLE must name a PEM file."
    if reason in _NOT_TLS_REASONS:
        return TierFailure, f"the server has no TLS on this port. Correct {Key.COLD_ENDPOINT}."
    if any(word in reason for word in _DISAGREEMENT_WORDS):
        return TierFailure, f"we can't agree on TLS with the server ({reason}). Check its settings of TLS."
    return None


def _of_network(error: Exception, endpoint: str | None) -> Diagnosis:
    first_cause = list(_causes(error))[-1]
    check = f"Check {Key.COLD_ENDPOINT}" if endpoint else "Check AWS_REGION"
    if isinstance(first_cause, socket.gaierror):
        return TierOutage, f"the server's name is not found. {check}, and DNS."
    if isinstance(first_cause, TimeoutError):
        return TierOutage, f"the server does not answer. {check}, the firewall, and that the server works."
    if isinstance(error, boto.EndpointConnectionError):
        reason = getattr(first_cause, "strerror", None) or first_cause
        return TierOutage, f"we can't connect: {_one_line(reason)}. {check}, and that the server runs."
    # A port with TLS just hangs up on a plain request.
    hint = _NEEDS_HTTPS if endpoint and endpoint.startswith("http:") else ""
    return TierOutage, f"the connection was lost. {check}, the network, and that the server works.{hint}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and those that it wraps."""
    while error is not None:
        yield error
        wrapped = [*getattr(error, "kwargs", {}).values(), error.__cause__, *error.args]
        error = next((each for each in wrapped if isinstance(each, BaseException)), None)


def _one_line(text: object) -> str:
    return " ".join(str(text).split()).rstrip(".")
