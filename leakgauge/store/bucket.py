"""A prefix in a MinIO or other S3 bucket as a place. The endpoint and keys come from the environment."""

import errno
import functools
import io
import mimetypes
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import minio
import tenacity
import urllib3
from minio.commonconfig import ComposeSource
from minio.credentials import AWSConfigProvider, ChainedProvider, EnvAWSProvider
from minio.error import MinioException, S3Error

from leakgauge.errors import InputError, Unreachable, first_line
from leakgauge.private_files import replacing
from leakgauge.store.base import TRANSFERS, Entry, for_each

PATIENCE = 20  # seconds for which a server may be away
GONE = {"NoSuchKey", "PreconditionFailed"}
FULL = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"}


@functools.cache
def _client(endpoint: str, region: str | None, authorities: str | None) -> minio.Minio:
    url = urlsplit(endpoint)
    if url.scheme not in ("http", "https") or "@" in url.netloc or url.path.strip("/") or not url.netloc:
        raise InputError(
            "AWS_ENDPOINT_URL must have the form http://HOST:PORT, with no path, name or password."
        )
    timeout = urllib3.Timeout(connect=5, read=15)
    pool = urllib3.PoolManager(timeout=timeout, retries=False, maxsize=TRANSFERS, ca_certs=authorities)
    return minio.Minio(
        endpoint=url.netloc,
        secure=url.scheme == "https",
        region=region,
        http_client=pool,
        credentials=_Keys(),
    )


class _Keys(minio.credentials.Provider):
    """From the environment or ~/.aws/credentials. No metadata address is asked."""

    def retrieve(self) -> minio.credentials.Credentials:
        try:
            return ChainedProvider([EnvAWSProvider(), AWSConfigProvider()]).retrieve()
        except ValueError:
            problem = "A bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to be set."
            raise InputError(problem) from None


def _setting(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, S3Error):
        return error.response.status >= 500 and error.code not in FULL
    return isinstance(error, MinioException | urllib3.exceptions.HTTPError)


@dataclass(frozen=True)
class Bucket:
    """Holds no client and no keys, so it can be sent to another machine."""

    bucket: str
    prefix: str  # with no slash at either end

    @property
    def address(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def _object(self, name: str) -> dict[str, Any]:
        return {"bucket_name": self.bucket, "object_name": self._key(name)}

    def _request[T](self, request: Callable[[minio.Minio], T]) -> T:
        """Sends a request with retries. The client's errors cannot be pickled and can quote a request, so
        ours are raised in their place, outside the `except` block that would chain them."""
        endpoint = _setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") or "https://s3.amazonaws.com"
        client = _client(endpoint, _setting("AWS_REGION", "AWS_DEFAULT_REGION"), _setting("AWS_CA_BUNDLE"))
        with_retries = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(0.25, max=2),
            stop=tenacity.stop_after_delay(PATIENCE),
            reraise=True,
        )
        try:
            return with_retries(request, client)
        except S3Error as error:
            fault = self._explain(error, endpoint)
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            cause = first_line(error.__cause__ or error)
            fault = Unreachable(f"{endpoint} has not served {self.address} for {PATIENCE} s: {cause}")
        raise fault

    def _explain(self, error: S3Error, endpoint: str) -> Exception:
        if error.code in GONE:
            return FileNotFoundError(f"A file in {self.address} is missing, or changed while it was read.")
        if error.code in FULL:
            return OSError(errno.ENOSPC, f"{self.address} has no space left")
        if error.code == "NoSuchBucket":
            return InputError(f"{endpoint} has no bucket {self.bucket}. Create it, or check the name.")
        if error.response.status in (400, 401, 403):
            advice = "Check the name, the AWS_* variables and what the key may do."
            return InputError(f"{endpoint} refuses {self.address} ({error.code}). {advice}")
        return Unreachable(f"{endpoint} fails to serve {self.address} ({error.code}).")

    def check_writable(self) -> None:
        """Checks that the bucket exists and accepts the keys. With a region set, a read would not tell."""
        prefix = self._key("")
        self._request(lambda client: next(client.list_objects(bucket_name=self.bucket, prefix=prefix), None))

    def _entry(self, found: Any) -> Entry:
        name = found.object_name.removeprefix(self._key(""))
        return Entry(name, found.size, found.last_modified.timestamp(), found.etag)

    def stat(self, name: str) -> Entry | None:
        try:
            return self._entry(self._request(lambda client: client.stat_object(**self._object(name))))
        except FileNotFoundError:
            return None

    def entries(self, folder: str = "") -> list[Entry]:
        prefix = self._key(f"{folder}/" if folder else "")
        found = self._request(
            lambda client: list(client.list_objects(bucket_name=self.bucket, prefix=prefix, recursive=True))
        )
        return sorted(self._entry(each) for each in found if not each.is_dir)

    def read(self, name: str) -> bytes | None:
        try:
            return self._request(lambda client: client.get_object(**self._object(name)).read())
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        details = self._object(name)
        details.update(content_type=_content_type(name), length=len(content))
        self._request(lambda client: client.put_object(**details, data=io.BytesIO(content)))

    def upload(self, name: str, file: Path) -> None:
        details = self._object(name)
        details.update(content_type=_content_type(name), file_path=str(file))
        self._request(lambda client: client.fput_object(**details))

    def download(self, entry: Entry, file: Path) -> None:
        def fetch(client: minio.Minio) -> None:
            same_version: dict[str, Any] = {"If-Match": f'"{entry.version}"'}
            reply = client.get_object(**self._object(entry.name), request_headers=same_version)
            with reply, replacing(file) as copy, copy.open("wb") as opened:
                opened.writelines(reply.stream(2**20))

        self._request(fetch)

    def move(self, name: str, to: str) -> None:
        def move_one(entry: Entry) -> None:
            target = self._object(to + entry.name.removeprefix(name))
            source = ComposeSource(**self._object(entry.name))
            self._request(lambda client: client.compose_object(**target, sources=[source]))
            self.delete(entry.name)

        for_each(move_one, [file] if (file := self.stat(name)) else self.entries(name))

    def delete(self, name: str) -> None:
        self._request(lambda client: client.remove_object(**self._object(name)))

    def delete_folder(self, name: str) -> None:
        for_each(self.delete, [entry.name for entry in self.entries(name)])


def _content_type(name: str) -> str:
    """A browser shows a report only if it is served as HTML."""
    return mimetypes.guess_type(name)[0] or "application/octet-stream"
