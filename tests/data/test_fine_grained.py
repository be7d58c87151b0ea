from collections import Counter

import pytest
from PIL import Image

from leakgauge.data.coarse import merged, read_coarse
from leakgauge.data.folders import read_dataset
from leakgauge.data.undersampling import near_miss
from leakgauge.errors import InputError

MAP = {
    "circle": "round",
    "heart": "round",
    "square": "angular",
    "star": "angular",
    "triangle": "angular",
    "cross": "-",
}


def test_near_miss_keeps_the_images_nearest_to_the_smallest_class(tmp_path):
    for name, shades in ("few", [0, 1, 2]), ("many", [200, 10, 250, 20, 30, 100]):
        (tmp_path / "train" / name).mkdir(parents=True)
        for shade in shades:
            Image.new("L", (40, 40), shade).save(tmp_path / "train" / name / f"{shade}.png")
    kept = near_miss(read_dataset(tmp_path).train)
    assert sorted(int(file.path.stem) for file in kept.files) == [0, 1, 2, 10, 20, 30]


def test_a_map_reads_alike_from_a_flag_and_from_a_spreadsheet(tmp_path):
    lines = "".join(f"{coarse};{fine.title()};seen\r\n" for fine, coarse in MAP.items())
    (tmp_path / "map.csv").write_text(
        f"\ufeffOur map;;\r\nCoarse class;Fine class;Note\r\n{lines}\r\n", encoding="utf-8"
    )
    assert read_coarse(str(tmp_path / "map.csv")) == MAP
    assert read_coarse(",".join(map("=".join, MAP.items()))) == MAP


def test_fine_classes_merge_and_none_is_dropped_unasked(shapes):
    data = read_dataset(shapes)
    coarse = merged(data, read_coarse(MAP))
    assert coarse.classes == ["angular", "round"] and Counter(coarse.train.labels) == {0: 600, 1: 400}
    with pytest.raises(InputError, match=r"no entry for star \(but one for 'stars'\)"):
        merged(data, read_coarse({name.replace("star", "stars"): value for name, value in MAP.items()}))
