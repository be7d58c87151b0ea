"""What the user says about a classifier and its input."""

from dataclasses import dataclass, replace

from leakgauge.data.images import Size
from leakgauge.data.resizing import Interpolation, Mode
from leakgauge.errors import InputError
from leakgauge.limits import MAX_SIDE, check_limit
from leakgauge.models.checkpoints.state_dicts import Version
from leakgauge.models.preprocessing import GEOMETRY, SETTINGS, Preprocessing


@dataclass(frozen=True)
class Stated:
    """The user's options for a classifier. They override what the model's own files say."""

    size: Size | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    fallback_size: Size | None = None  # for a model that does not say
    names: list[str] | None = None  # of the classes that are expected
    version: Version | None = None
    trusted: bool = False  # whether code in the model's files may run
    bgr: bool | None = None
    resize: Mode | None = None
    crop_share: float | None = None
    interpolation: Interpolation | None = None
    transformed: Preprocessing | None = None  # what the user's transform or data set amounts to
    base: str | None = None  # of an adapter

    def over(self, own: Preprocessing | None) -> Preprocessing:
        """Applies these options to `own`: the model's preprocessing, its library's usual one, or None."""
        found = own or Preprocessing((0, 0), interpolation="bilinear")
        if self.transformed:
            settings = {name: getattr(self.transformed, name) for name in self.transformed.origins}
            found = found.with_settings("transform", **settings)
            found = replace(found, transform=self.transformed.transform, as_stored=self.transformed.as_stored)
        given = {name: getattr(self, name) for name in SETTINGS if getattr(self, name) is not None}
        if found.transform and any(given[name] != getattr(found, name) for name in GEOMETRY if name in given):
            found = replace(found, transform=None)  # it resizes in another way than the options ask for
        wanted_size = self.size or self.fallback_size or found.size
        if found.is_guess("size") and wanted_size != found.size:  # the library's crop suits only its own size
            found = replace(found, size=self.fallback_size or found.size, crop_share=1.0)
        if self.mean or self.std:  # one of them fixes both, so that the search changes neither
            given = {"mean": found.mean, "std": found.std} | given
        if self.resize in ("squash", "pad") and self.resize != found.resize:
            found = replace(found, crop_share=1.0)
        found = found.with_settings("options", **given)
        if not all(found.size):
            raise InputError("The model does not say what image size it takes. Pass --size.")
        check_limit("The model's input", max(found.size), "pixels on a side", MAX_SIDE)
        return found
