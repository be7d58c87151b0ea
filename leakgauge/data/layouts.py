"""Finds the training and held-out splits in the ways that people lay a data set out."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from leakgauge.data import manifests
from leakgauge.data.arrow import parquet_splits, read_parquet
from leakgauge.data.labels import readable
from leakgauge.data.splits import HELD_OUT, TRAIN, Split, Unlabelled
from leakgauge.data.walking import folders_in, image_files, name_under
from leakgauge.errors import InputError, first_few
from leakgauge.limits import MAX_OUTPUTS, check_limit

LAYOUT = "Lay it out as train/<class>/ and test/<class>/, give a CSV of file and label, or add --test-data."

# A function to read each split, by the split's name. A source without splits has the name "".
Readers = dict[str, Callable[[], Split]]


def find_splits(root: Path, training_only: bool) -> tuple[Split, Split, list[str]]:
    """The training split, the held-out one, and the reason for each held-out split that was passed over."""
    if not root.exists():
        raise InputError(f"{root} is not a folder or a file. {LAYOUT}")
    readers = _readers(root)
    name = next((name for name in (*TRAIN, "") if name in readers), None)
    if name is None and not (training_only and root.is_dir()):
        raise InputError(f"{root} has no train/ folder or split. {LAYOUT}")
    train = _class_folders(root) if name is None else readers[name]()
    return (train, Split(), []) if training_only else (train, *_first_usable(readers, train))


def find_held_out(path: Path, train: Split) -> tuple[Split, list[str]]:
    """Reads --test-data, which is either the held-out split itself or a data set that has one."""
    if not path.exists():
        raise InputError(f"--test-data {path} does not exist.")
    readers = _readers(path)
    if readers.keys().isdisjoint(HELD_OUT):
        readers = {HELD_OUT[0]: readers.get("", partial(_one_split, path))}
    return _first_usable(readers, train)


def _first_usable(readers: Readers, train: Split) -> tuple[Split, list[str]]:
    """The first held-out split with usable labels, and why the ones before it were passed over."""
    known, passed_over = set(map(readable, train.classes)), []
    for name in (name for name in HELD_OUT if name in readers):  # a competition's test/ has no labels
        try:
            split = readers[name]()
        except Unlabelled as error:
            passed_over.append(str(error))
            continue
        if not known.isdisjoint(map(readable, split.classes)):
            return split, passed_over
        passed_over.append(
            f"The held-out classes in {name} ({first_few(split.classes)}) are none of the training ones "
            f"({first_few(train.classes)}). Name them alike."
        )
    return Split(), passed_over


def _readers(root: Path) -> Readers:
    if root.is_file() and root.suffix == ".parquet":
        return {"": partial(read_parquet, [root], root.stem)}
    if manifest := manifests.find_manifest(root):
        names = {entry.split for entry in manifest.entries}
        if names.isdisjoint(TRAIN + HELD_OUT):
            return {"": manifest.split}
        if odd := [entry for entry in manifest.entries if entry.split not in TRAIN + HELD_OUT]:
            problem = f"it has the split {odd[0].split!r}. Use train, and test or val."
            raise InputError(f"{manifest.path}, {odd[0].place}: {problem}")
        return {name: partial(manifest.split, TRAIN if name in TRAIN else (name,)) for name in names}

    parts = _named_parts(root)
    others = [path for path in parts.values() if path.is_dir()]
    readers: Readers = {name: partial(_one_split, path, others) for name, path in parts.items()}
    if parts.keys().isdisjoint(TRAIN):
        for name, files in parquet_splits(root).items():
            readers[name] = partial(read_parquet, files, name or root.name)
    return readers


def _named_parts(root: Path) -> dict[str, Path]:
    """The folder or manifest of each split. train.csv wins over train/, unless train/ has class folders."""
    parts = {path.name.lower(): path for path in folders_in(root)}
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in manifests.SUFFIXES:
            folder = parts.get(path.stem.lower())
            if not (folder and folder.is_dir() and len(folders_in(folder)) > 1):
                parts[path.stem.lower()] = path
    return {name: path for name, path in parts.items() if name in TRAIN + HELD_OUT}


def _one_split(path: Path, others: Collection[Path] = ()) -> Split:
    if manifest := manifests.find_manifest(path):
        return manifest.split()
    if parquet := sorted(path.glob("[!.]*.parquet")):
        return read_parquet(parquet, path.name)
    return _class_folders(path, others)


def _class_folders(path: Path, others: Collection[Path] = ()) -> Split:
    folders = folders_in(path)
    check_limit(path, len(folders), "class folders", MAX_OUTPUTS)
    names = [name_under(path, folder) for folder in folders]
    if not (files := [(file, names[place]) for file, place in image_files(folders, others)]):
        raise Unlabelled(
            f"{path} has no images in class folders, such as {path.name}/cat/1.jpg. Put each image in the "
            f"folder of its class, or list their labels in {path.name}.csv beside it."
        )
    return Split(names, files, scanned=(path, *folders))
