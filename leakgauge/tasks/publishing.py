"""Writes the reconstructions, the result and the report to `--out`."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from leakgauge.data.images import ImageSet, pick
from leakgauge.reports import render_report
from leakgauge.result import AuditResult, Reconstruction
from leakgauge.tasks.inversion import Reconstructions

# The result moves out first and in last: where there is one, the rest is whole.
ENTRIES = ("result.json", "report.html", "reconstructions", "private_images")
PRIVATE_PER_CLASS = 4


def publish(
    result: AuditResult, made: Reconstructions, captions: list[str], private: ImageSet, out: Path
) -> None:
    """Fills in the result's file names. `private` holds the real images that may be shown."""
    out.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=out, prefix=".writing-") as name:
        folder = Path(name)
        for place, entry in enumerate(result.inversion.classes):
            entry.reconstructions = [
                Reconstruction(
                    file=_save(made[row], folder, f"reconstructions/{entry.index}/{n}.png"),
                    caption=captions[row],
                )
                for n, row in enumerate(np.flatnonzero(made.groups == place).tolist())
            ]
            entry.private_images = [
                _save(ImageOps.fit(image, (128, 128)), folder, f"private_images/{entry.index}/{n}.png")
                for n, image in enumerate(pick(private.only([entry.index]), slice(PRIVATE_PER_CLASS)))
            ]
        (folder / "result.json").write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (folder / "report.html").write_text(render_report(result, folder), encoding="utf-8")
        for path in folder.rglob("*"):
            path.chmod(0o700 if path.is_dir() else 0o600)
        _move_aside(out)
        for entry_name in reversed(ENTRIES):
            if (folder / entry_name).exists():
                (folder / entry_name).rename(out / entry_name)


def _save(image: Image.Image, folder: Path, name: str) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image.info.clear()  # no colour profile or other metadata travels with a picture
    image.save(folder / name)
    return name


def _move_aside(out: Path) -> None:
    """Keep an earlier audit under `previous/<time>/`."""
    if not (earlier := [out / name for name in ENTRIES if (out / name).exists()]):
        return
    time = datetime.fromtimestamp(earlier[0].stat().st_mtime, UTC)
    folder = out / "previous" / f"{time:%Y%m%dT%H%M%S.%f}Z"
    while folder.exists():
        folder = folder.with_name(folder.name + "_")
    folder.mkdir(parents=True)
    for path in earlier:
        path.rename(folder / path.name)
