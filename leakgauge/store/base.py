"""What a folder and a bucket have in common: files under names such as `a/b.png`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

TRANSFERS = 8


class Entry(NamedTuple):
    name: str
    size: int
    modified: float
    version: str  # changes whenever the content does, but is no hash of it


class Place(Protocol):
    """A folder or a bucket. Writes are atomic: a reader sees a file whole or not at all."""

    @property
    def address(self) -> str: ...
    def __hash__(self) -> int: ...

    def check_writable(self) -> None: ...
    def stat(self, name: str) -> Entry | None: ...
    def entries(self, folder: str = "") -> list[Entry]: ...
    def read(self, name: str) -> bytes | None: ...
    def write(self, name: str, content: bytes) -> None: ...
    def upload(self, name: str, file: Path) -> None: ...

    def download(self, entry: Entry, file: Path) -> None:
        """Raises `FileNotFoundError` where that version is gone."""

    def move(self, name: str, to: str) -> None:
        """Moves a file or a folder."""

    def delete(self, name: str) -> None: ...
    def delete_folder(self, name: str) -> None: ...


def for_each[T](transfer: Callable[[T], object], items: Iterable[T]) -> None:
    """Calls `transfer` on several items at a time. The first error cancels those that have not started."""
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(transfer, items))


def upload_folder(place: Place, name: str, folder: Path) -> None:
    files = (file for file in folder.rglob("*") if file.is_file())
    for_each(lambda file: place.upload(f"{name}/{file.relative_to(folder).as_posix()}", file), files)
