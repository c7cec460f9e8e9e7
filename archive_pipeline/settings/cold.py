"""Parses the cold tier's location: the properties data.cold.url and data.cold.endpoint.

No refusal quotes a value, since people put credentials into URLs.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from archive_pipeline.errors import Refusal

_CREDENTIALS = "Credentials come from the AWS environment, such as AWS_ACCESS_KEY_ID, and never from a URL."
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_ENDPOINT = re.compile(r"(https?)://((?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?)/?", re.IGNORECASE)


@dataclass(frozen=True)
class ColdLocation:
    # A directory's absolute path, or else the bucket and the prefix with a slash between.
    root: str
    is_s3: bool = False
    # None for Amazon's own S3.
    endpoint: str | None = None

    @property
    def bucket(self) -> str:
        return self.root.partition("/")[0]

    @property
    def prefix(self) -> str:
        """What the names of our objects begin with. It ends with a slash, unless it is empty."""
        return f"{self.root}/".partition("/")[2]

    def __str__(self) -> str:
        return f"s3://{self.root}" if self.is_s3 else self.root


def parse_location(url: str, endpoint: str | None, beside: Path) -> ColdLocation:
    """Parses a directory or an s3:// URL. A relative path starts from `beside`, the same in any process."""
    if not url.isprintable() or re.fullmatch(r"([\"']).*\1", url):
        raise Refusal("Write it without quotes or invisible characters.")
    scheme, has_scheme, rest = url.partition("://")
    if has_scheme and scheme.lower() == "s3":
        parts = list(filter(None, rest.split("/")))
        if "@" in rest or "?" in rest:
            raise Refusal(f"Write it as s3://bucket/prefix, with no @ or ?. {_CREDENTIALS}")
        if not (parts and _BUCKET.fullmatch(parts[0])) or {".", ".."} & set(parts):
            raise Refusal("Write it as s3://bucket/prefix. A server's address goes into data.cold.endpoint.")
        return ColdLocation("/".join(parts), is_s3=True, endpoint=endpoint)
    if has_scheme and scheme.lower() == "file" and rest.startswith("/"):
        url = unquote(rest)
    elif re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", url):
        raise Refusal(
            "It must be a directory, or s3://bucket/prefix. A server's address goes into data.cold.endpoint."
        )
    elif url.startswith("~"):
        raise Refusal("Write the directory's full path, since ~ differs from one user to another.")
    if endpoint:
        raise Refusal("It names a directory, but data.cold.endpoint is set. Write s3://bucket/prefix.")
    return ColdLocation(str(beside / url))


def parse_endpoint(text: str) -> str:
    if not (match := _ENDPOINT.fullmatch(text)):
        hint = f" {_CREDENTIALS}" if "@" in text else ""
        raise Refusal(f"Write it as https://host:port or http://host:port, with no bucket.{hint}")
    return f"{match[1].lower()}://{match[2]}"
