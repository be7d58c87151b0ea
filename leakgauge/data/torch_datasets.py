"""Reads a torch `Dataset`, such as one of the halves that `random_split` gives."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Subset

from leakgauge.data.arrow import is_hugging_face, read_hugging_face
from leakgauge.data.images import channel_tensor, channels_first
from leakgauge.data.splits import Split, scratch_folder, split_of
from leakgauge.errors import NO_MULTI_LABEL, InputError, first_line
from leakgauge.limits import MAX_FILES, check_limit
from leakgauge.progress import track

# The keys of the image and the label, where a data set's items are dictionaries.
IMAGE_KEYS = ("image", "pixel_values", "img", "x")
LABEL_KEYS = ("label", "labels", "target", "y")
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and deviation of each channel


class LiveData(NamedTuple):
    """The splits, and whatever the data sets say about the model's input."""

    splits: dict[str, Split]  # by option
    transforms: list[Callable[..., Any]]  # the held-out set's first, as it is the least likely to augment
    normalisation: Normalisation | None = None  # turns the stored pixels back into a data set's own tensors


class _Source(NamedTuple):
    option: str
    base: Any
    rows: list[int]

    def items(self) -> Iterator[tuple[int, Any, str]]:
        for row in track(self.rows, f"Reading {self.option}"):
            yield row, *self.item(row)

    def item(self, row: int) -> tuple[Any, str]:
        """An image, and its label as text."""
        try:
            item = self.base[row]
            if isinstance(item, Mapping):
                item = [next(item[key] for key in keys if key in item) for keys in (IMAGE_KEYS, LABEL_KEYS)]
            image, label = item[:2]
            numbers = np.asarray(label).ravel()
        except Exception as error:  # the user's code can raise anything
            problem = f"must give an image and its label: {first_line(error)}"
            raise InputError(f"{self.option}[{row}] {problem}") from error
        if isinstance(label, str):
            return image, label
        if len(numbers) > 1 and np.count_nonzero(numbers) != 1:
            raise InputError(f"{self.option}[{row}] has several labels. {NO_MULTI_LABEL}")
        return image, str(int(numbers[0] if len(numbers) == 1 else numbers.argmax()))


def read_live_data(datasets: dict[str, Any]) -> LiveData:
    """`datasets` has the objects that were given for `data` and `test_data`."""
    splits, sources, transforms = {}, [], []
    for option, dataset in sorted(datasets.items(), reverse=True):
        if is_hugging_face(dataset) and not isinstance(dataset, Mapping):
            splits[option] = read_hugging_face(dataset, option, option)
            continue
        source = _without_subsets(option, dataset)
        if bare := _without_transform(source):
            transforms.append(source.base.transform)
        sources.append(bare or source)

    ready = [source for source in sources if _is_model_input(source.item(source.rows[0])[0])]
    if ready and len(ready) < len(datasets):
        raise InputError("data and test_data must both give images, or both give the model's input tensors.")
    normalisation = _infer_normalisation(ready) if ready else None
    for source in sources:
        splits[source.option] = _from_files(source) or _write_images(source, normalisation)
    return LiveData(splits, transforms, normalisation)


def _without_subsets(option: str, dataset: Any) -> _Source:
    if isinstance(dataset, Mapping) or not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__"):
        raise InputError(
            f"{option} must be a path, a torch Dataset with a length, or one split of a Hugging Face data "
            f"set, and is a {type(dataset).__name__}."
        )
    check_limit(option, len(dataset), "images", MAX_FILES)
    if not (rows := list(range(len(dataset)))):
        raise InputError(f"{option} is empty.")
    while type(dataset) is Subset:
        rows, dataset = [int(dataset.indices[row]) for row in rows], dataset.dataset
    return _Source(option, dataset, rows)


def _without_transform(source: _Source) -> _Source | None:
    """The same data set giving its original pictures, where it has a transform that can be taken off."""
    if not callable(getattr(source.base, "transform", None)):
        return None
    bare = source._replace(base=copy.copy(source.base))
    bare.base.transform = lambda image: image
    try:
        return bare if isinstance(bare.item(bare.rows[0])[0], Image.Image) else None
    except InputError:
        return None


def _class_names(source: _Source) -> list[str] | None:
    names = getattr(source.base, "classes", None)
    is_relabelled = getattr(source.base, "target_transform", None) is not None
    return list(map(str, names)) if isinstance(names, list | tuple) and not is_relabelled else None


def _from_files(source: _Source) -> Split | None:
    """An `ImageFolder` that reads its files in the usual way needs no copy of them."""
    from torchvision.datasets import DatasetFolder
    from torchvision.datasets.folder import default_loader

    base, names = source.base, _class_names(source)
    is_image_folder = type(base).__getitem__ is DatasetFolder.__getitem__ and base.loader is default_loader
    if not is_image_folder or not names:
        return None
    files = [(Path(base.samples[row][0]), names[base.samples[row][1]]) for row in source.rows]
    return replace(split_of(files, names), scanned=(Path(base.root),))


def _is_model_input(image: Any) -> bool:
    return not isinstance(image, Image.Image) and torch.as_tensor(image).is_floating_point()


def _planes(image: Any) -> Tensor:
    return channels_first(torch.as_tensor(image).detach().cpu(), "A data set")


def _infer_normalisation(sources: list[_Source]) -> Normalisation:
    """Takes each channel's extremes for black and white, unless all values lie within 0 to 1."""
    images = (_planes(image).float() for source in sources for _, image, _ in source.items())
    extremes = torch.stack([torch.stack(image.flatten(1).aminmax(dim=1)) for image in images])
    low, high = extremes[:, 0].amin(0), extremes[:, 1].amax(0)
    if low.min() >= 0 and high.max() <= 1:
        low, high = torch.zeros_like(low), torch.ones_like(high)
    span = (high - low).clamp_min(1e-6)
    return tuple((-low / span).tolist()), tuple((1 / span).tolist())


def _write_images(source: _Source, normalisation: Normalisation | None) -> Split:
    """Writes the data set's images as PNG files to a private temporary folder."""

    def picture(image: Any) -> Image.Image:
        if isinstance(image, Image.Image):
            return image.convert("RGB")
        planes = _planes(image)
        if normalisation:
            mean, std = map(channel_tensor, normalisation)
            planes = (255 * (planes * std + mean)).round().clamp(0, 255)
        return Image.fromarray(planes.byte().expand(3, -1, -1).movedim(0, 2).numpy())

    for row in source.rows[:8]:
        if picture(source.item(row)[0]).tobytes() != picture(source.item(row)[0]).tobytes():
            raise InputError(
                f"{source.option} gives another image each time, and its augmentation cannot be taken off. "
                "Pass the same images with the transform that you evaluate with."
            )
    scratch, folder = scratch_folder(source.option)
    names, files = _class_names(source), []
    for row, image, label in source.items():
        file = folder / f"row-{row}"
        Image.fromarray(np.asarray(picture(image))).save(file, "png", compress_level=1)
        if names and label.isdecimal() and int(label) < len(names):
            label = names[int(label)]
        files.append((file, label))
    all_named = names and {label for _, label in files} <= set(names)
    return split_of(files, names if all_named else None, scratch)
