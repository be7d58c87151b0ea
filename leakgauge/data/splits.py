"""The labelled files of one split, such as the training images, before any of them has been opened."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from leakgauge.errors import InputError

TRAIN = ("train", "training")
HELD_OUT = ("test", "testing", "val", "valid", "validation", "dev", "eval")  # in order of preference


class Unlabelled(InputError):
    """The split's images have no classes. Another held-out split can then take its place."""


@dataclass(frozen=True)
class Split:
    classes: list[str] = field(default_factory=list)
    files: list[tuple[Path, str]] = field(default_factory=list)  # each with its class
    numbered: bool = False  # its classes are whole numbers, which sort by value
    in_output_order: bool = False  # its classes must not be sorted at all
    scanned: tuple[Path, ...] = ()  # folders in which every subfolder or image counts
    # Holds images that had no files of their own, and is deleted with the last reference to it.
    scratch: TemporaryDirectory[str] | None = None
    people: dict[Path, str] = field(default_factory=dict)  # whom each file shows, where a manifest says


def scratch_folder(name: str) -> tuple[TemporaryDirectory[str], Path]:
    """A private temporary directory for `Split.scratch`, and a folder in it with the split's name."""
    scratch = TemporaryDirectory(prefix="leakgauge-")
    Path(scratch.name, name).mkdir()
    return scratch, Path(scratch.name, name)


def split_of(
    files: list[tuple[Path, str]],
    order: list[str] | None = None,
    scratch: TemporaryDirectory[str] | None = None,
) -> Split:
    """`order` has the classes in the order of the model's outputs, where the source states it."""
    names = sorted({label for _, label in files})
    numbered = not order and all(map(str.isdecimal, names))
    return Split(order or names, files, numbered, in_output_order=bool(order), scratch=scratch)
