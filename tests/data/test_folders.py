import shutil

import numpy as np
import pytest
from PIL import Image

from leakgauge import InputError
from leakgauge.data.folders import read_dataset
from leakgauge.data.images import open_image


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


def test_sixteen_bit_images_are_scaled(tmp_path):
    Image.fromarray(np.full((4, 4), 128 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert open_image(tmp_path / "deep.png").getpixel((0, 0)) == (128, 128, 128)
