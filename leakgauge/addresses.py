"""Addresses: local paths, and `s3://bucket/prefix`."""

import os
import re
from pathlib import Path

import platformdirs

from leakgauge.errors import InputError


def is_bucket(address: object) -> bool:
    return isinstance(address, str) and address[:5].lower() == "s3://"


def bucket_parts(address: str) -> tuple[str, str]:
    """The bucket, and the prefix with no slash at either end."""
    bucket, *parts = address[5:].split("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", bucket) or {".", ".."} & set(parts):
        raise InputError(
            "A bucket's address has the form s3://bucket/prefix. The host and keys go in AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return bucket, "/".join(filter(None, parts))


def normalise(address: str) -> str:
    if is_bucket(address):
        return "s3://{}/{}".format(*bucket_parts(address)).rstrip("/")
    if "://" in address:
        raise InputError("Give a local path or s3://bucket/prefix")
    return str(Path(os.path.expanduser(address)))  # noqa: PTH111 (Path's raises on an unknown user)


def without_secrets(text: object) -> str:
    """Strips any password and query from an address, for a message that quotes what the user typed."""
    return re.sub(r"(://[^?]*)\?.*", r"\1", re.sub(r"://.*@", "://…@", str(text)))


def cache_folder() -> Path:
    """What this machine can make again: copies of bucket contents, the index of images, and locks."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "leakgauge")
    return Path(os.environ.get("LEAKGAUGE_CACHE") or usual).expanduser().absolute()


def data_folder() -> Path:
    """The default store. It holds the history, and models of which there may be no other copy."""
    return platformdirs.user_data_path("leakgauge", appauthor=False)
