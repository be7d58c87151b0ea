"""A local folder as a place. What it writes, only the owner can read."""

import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from leakgauge.errors import InputError
from leakgauge.private_files import make_private, replacing
from leakgauge.store.base import Entry


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def address(self) -> str:
        return str(self.root)

    def check_writable(self) -> None:
        nearest = next(path for path in (self.root, *self.root.parents) if os.path.exists(path))  # noqa: PTH110
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"Cannot write to {self.root}: {nearest} is not a folder that you may write to.")

    def stat(self, name: str) -> Entry | None:
        try:
            found = (self.root / name).stat()
        except FileNotFoundError:
            return None
        # A copy can keep the old size and time of modification, but not the time of change.
        version = f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"
        return Entry(name, found.st_size, found.st_mtime, version) if stat.S_ISREG(found.st_mode) else None

    def entries(self, folder: str = "") -> list[Entry]:
        paths = (Path(parent, name) for parent, _, names in os.walk(self.root / folder) for name in names)
        files = (path.relative_to(self.root).as_posix() for path in paths if path.is_file())
        return sorted(filter(None, map(self.stat, files)))

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.root / name) as file:
            file.write_bytes(content)

    def upload(self, name: str, file: Path) -> None:
        with replacing(self.root / name) as copy:
            shutil.copyfile(file, copy)

    def download(self, entry: Entry, file: Path) -> None:
        with replacing(file) as copy:
            shutil.copyfile(self.root / entry.name, copy)
            if self.stat(entry.name) != entry:
                raise FileNotFoundError(f"{self.root / entry.name} changed while it was read.")

    def move(self, name: str, to: str) -> None:
        if (self.root / name).exists():
            make_private((self.root / to).parent)
            (self.root / name).rename(self.root / to)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def delete_folder(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)
