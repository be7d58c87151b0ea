"""From an address, which is a path or `s3://bucket/prefix`, to a place."""

from pathlib import Path

from leakgauge.addresses import bucket_parts, is_bucket
from leakgauge.store.artifacts import Store
from leakgauge.store.base import Place
from leakgauge.store.folder import Folder
from leakgauge.store.migrations import current_folder, delete_thumbnails


def open_place(address: str) -> Place:
    if not is_bucket(address):
        return Folder(current_folder(Path(address).expanduser().absolute()))
    from leakgauge.store.bucket import Bucket

    return Bucket(*bucket_parts(address))


def open_store(address: str) -> Store:
    """Opens the store for a run, and removes what earlier releases should not have stored."""
    place = open_place(address)
    delete_thumbnails(place)
    return Store(place)


def split_address(address: str) -> tuple[Place, str]:
    """The place that holds a file, and the file's name."""
    if not is_bucket(address):
        return open_place(str(Path(address).parent)), Path(address).name
    bucket, key = bucket_parts(address)
    parent, _, name = key.rpartition("/")
    return open_place(f"s3://{bucket}/{parent}"), name
