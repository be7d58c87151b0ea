import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from leakgauge import InputError
from leakgauge.data import index
from leakgauge.data.folders import read_dataset


@pytest.fixture
def folder(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "data")


def test_the_digest_follows_content_and_class_but_not_names(folder, shapes):
    original = read_dataset(shapes).train.digest
    (folder / "train/star/0.png").rename(folder / "train/star/renamed.PNG")
    (folder / "train/.ipynb_checkpoints").mkdir()
    (folder / "train/star/._0.png").write_text("junk")
    assert read_dataset(folder).train.digest == original
    (folder / "train/star/1.png").rename(folder / "train/heart/moved.png")
    assert read_dataset(folder).train.digest != original


def test_copies_of_training_images_leave_the_held_out_side(folder, shapes):
    shutil.copy(folder / "train/star/0.png", folder / "test/star/copy.png")
    data = read_dataset(folder)
    assert data.duplicates == 1 and data.held_out.digest == read_dataset(shapes).held_out.digest


def test_the_held_out_parts_are_disjoint_and_share_each_class(shapes):
    held_out = read_dataset(shapes).held_out
    parts = [held_out.part(number, of=3) for number in range(3)]
    assert len({file.sha256 for part in parts for file in part.files}) == len(held_out)
    assert all(np.bincount(part.labels).tolist() == [4] * 6 for part in parts)


def test_a_class_missing_from_the_test_split_does_not_shift_labels(folder):
    shutil.rmtree(folder / "test/circle")
    data = read_dataset(folder)
    assert all(data.classes[file.label] == file.path.parent.name for file in data.held_out.files)


def test_a_few_unreadable_images_are_named_and_many_are_refused(folder):
    (folder / "train/star/0.png").write_bytes(b"")
    assert read_dataset(folder).unreadable == ["train/star/0.png"]
    for path in (folder / "train/heart").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="201 unreadable"):
        read_dataset(folder)


def same(one, other):
    return (one.classes, one.train.digest, one.held_out.digest) == (
        other.classes,
        other.train.digest,
        other.held_out.digest,
    )


def test_junk_nesting_and_links_change_nothing(folder, shapes, tmp_path):
    for junk in (
        ".DS_Store",
        "Thumbs.db",
        "notes.txt",
        "__MACOSX/star/._0.png",
        "star/.ipynb_checkpoints/0.png",
        "star/@eaDir/0.png",
    ):
        (folder / "train" / junk).parent.mkdir(parents=True, exist_ok=True)
        (folder / "train" / junk).write_text("junk")
    for name, place in ("0.png", folder / "train/star/a/b"), ("1.png", tmp_path / "elsewhere"):
        place.mkdir(parents=True)
        (folder / "train/star" / name).rename(place / name)
    links = {
        "star/more": tmp_path / "elsewhere",
        "star/again": tmp_path / "elsewhere",
        "star/loop": "..",
        "star/self": "self",
    }
    links |= {
        "star/hearts": "../heart",
        "star/tests": "../../test/star",
        "star/a/up": "..",
        "everything": "..",
    }
    for name, to in links.items():
        (folder / "train" / name).symlink_to(to)
    (tmp_path / "elsewhere/back").symlink_to(folder)
    assert same(read_dataset(folder), read_dataset(shapes))


@pytest.mark.parametrize("held_out", ["val", "valid", "Validation", "TEST"])
def test_splits_and_classes_may_be_spelt_otherwise(held_out, folder, shapes):
    (folder / "test/star").rename(folder / "test/Star")
    (folder / "train").rename(folder / "Train")
    (folder / "test").rename(folder / held_out)
    assert same(read_dataset(folder), read_dataset(shapes))
    assert same(read_dataset(folder / "Train", folder / held_out), read_dataset(shapes))


def listed(folder, split):
    return [
        (path.relative_to(folder).as_posix(), path.parent.name)
        for path in sorted(folder.glob(f"{split}/*/*.png"))
    ]


@pytest.mark.parametrize(
    ("top", "line"),
    [
        ("file,label\n", "{file},{label}\n"),
        ("", "{file}\t{label}\n\n"),
        ("\ufeffOur images;;\r\n\r\nSplit;Class Name;File Name\r\n", "{split};{label};{windows}\r\n"),
        ("", '{{"file_name": "{file}", "label": "{label}"}}\n'),
    ],
)
def test_a_manifest_reads_as_the_folders_do(top, line, folder, shapes):
    rows = [(split, *row) for split in ("train", "test") for row in listed(folder, split)]
    lines = (
        line.format(split=split.title(), file=file, windows=file.replace("/", "\\"), label=label)
        for split, file, label in rows
    )
    (folder / "images.csv").write_text(top + "".join(lines), newline="")
    assert same(read_dataset(folder / "images.csv"), read_dataset(shapes))


def test_hugging_face_metadata_numbers_the_outputs_by_value(folder):
    numbers = {"circle": 0, "cross": 1, "heart": 2, "square": 3, "star": 10, "triangle": 11}
    for split in "train", "test":
        rows = [
            {"file_name": file.partition("/")[2], "label": numbers[name]}
            for file, name in listed(folder, split)
        ]
        (folder / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = read_dataset(folder)
    assert len(data.classes) == 12 and len(data.held_out) == 72
    assert all(
        file.label == numbers[file.path.parent.name] for file in data.train.files + data.held_out.files
    )


def test_a_list_of_captions_leaves_the_classes_to_the_folders(folder, shapes):
    (folder / "train/metadata.csv").write_text("file_name,text\nstar/0.png,A star.")
    assert same(read_dataset(folder), read_dataset(shapes))


def test_a_file_listed_under_two_labels_is_refused(folder):
    (folder / "images.csv").write_text("train/star/0.png,star\ntrain/star/0.png,heart")
    with pytest.raises(InputError, match=r"train/star/0\.png twice"):
        read_dataset(folder / "images.csv")


def test_near_copies_of_photos_leave_the_held_out_side_and_nothing_else_does(real_data, tmp_path):
    for split in "train", "test":
        shutil.copytree(real_data / "stl10" / split / "ship", tmp_path / split / "ship")
    clean, photos = read_dataset(tmp_path), sorted((tmp_path / "train/ship").iterdir())
    changes = [lambda x: x, lambda x: x.resize((64, 64)), lambda x: x.resize((200, 200)), ImageOps.mirror]
    for number, photo in enumerate(photos[:40]):
        changes[number % 4](Image.open(photo)).save(tmp_path / f"test/ship/copy{number}.jpg", quality=60)
    data = read_dataset(tmp_path)
    assert clean.duplicates <= 2 and (data.duplicates, data.held_out.digest) == (
        clean.duplicates + 40,
        clean.held_out.digest,
    )


def test_a_second_reading_opens_only_the_files_that_changed(folder, monkeypatch):
    first, opened, read = read_dataset(folder), [], index._read
    monkeypatch.setattr(index, "_read", lambda path: opened.append(path.name) or read(path))
    assert same(read_dataset(folder), first) and not opened
    before = (file := folder / "train/star/7.png").stat()
    ImageOps.flip(Image.open(file)).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not same(read_dataset(folder), first) and opened == ["7.png"]
