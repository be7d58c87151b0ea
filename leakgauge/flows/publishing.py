"""Writes an audit's files to `--out`, and to the history in the store."""

import re
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import pick
from leakgauge.errors import InputError
from leakgauge.progress import console
from leakgauge.reports import render_report
from leakgauge.reports.exports import render_csv, render_junit, render_summary
from leakgauge.result import AuditResult, ClassResult
from leakgauge.sections.contract import Answer
from leakgauge.store import history
from leakgauge.store.base import Place, for_each
from leakgauge.store.installing import install

PRIVATE_PER_CLASS = 4


def publish(result: AuditResult, answers: list[Answer], out: Place, store: Place) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_audit(result, answers, folder := Path(name), store)
        install(folder, out)
    if result.options["redact"]:
        _remove_real_images(out)


def _remove_real_images(out: Place) -> None:
    """A redacted audit's folder is about to be shared, so earlier audits in it must show no real image.

    Those images were copies. The reports that showed them are written again, redacted.
    """
    names = {entry.name for entry in out.entries("previous")}
    for record in sorted(name for name in names if name.endswith("/result.json")):
        folder = record.removesuffix("/result.json")
        try:
            earlier = AuditResult.parse(out.read(record) or b"", record)
        except InputError:  # a file of the user's that was in the way
            continue
        attacks = earlier.inversion.attacks if earlier.inversion else []
        places = ["private_images", *(attack.folder for attack in attacks if attack.may_show_real_images)]
        pattern = re.compile(rf"{re.escape(folder)}/({'|'.join(map(re.escape, places))})/\d+/\d+\.png")
        if earlier.options.get("show_private_images") and (real := list(filter(pattern.fullmatch, names))):
            out.write(f"{folder}/report.html", render_report(earlier, Path(), redact=True).encode())
            for_each(out.delete, real)
            console.print(f"Removed {len(real)} real images from {out.address}/{folder}.", soft_wrap=True)


def write_audit(result: AuditResult, answers: list[Answer], folder: Path, store: Place | None) -> None:
    """The store may have more readers than the folder, so no real image goes to its history."""

    def save_images(real: bool) -> None:
        """The reconstructions of the attacks that may show real images, or of the others."""
        for attack in (attack for attack in attacks if attack.may_show_real_images == real):
            made = reconstructions[attack.name]
            for place, entry in enumerate(classes):
                for n, row in enumerate(np.flatnonzero(made.groups == place).tolist()):
                    _save(made[row], folder, f"{attack.folder}/{entry.index}/{n}.png")

    attacks = result.inversion.attacks if result.inversion else []
    classes = result.inversion.classes if result.inversion else []
    reconstructions = {name: made for answer in answers for name, made in answer.reconstructions.items()}
    folder.mkdir(parents=True, exist_ok=True)
    save_images(real=False)
    for answer in answers:
        if answer.scores:
            (folder / "scores.csv").write_bytes(render_csv(answer.scores))
    _write_views(result, folder)
    if store:
        history.record(store, result, folder)
    for answer in answers:
        if answer.private is not None:
            save_images(real=True)
            _add_private_images(classes, answer.private, folder)
            _write_views(result, folder)


def _write_views(result: AuditResult, folder: Path) -> None:
    views = {
        "result.json": result.model_dump_json(indent=2) + "\n",
        "report.html": render_report(result, folder),
        "summary.md": render_summary(result),
        "junit.xml": render_junit(result),
    }
    for name, text in views.items():
        (folder / name).write_text(text, encoding="utf-8")


def _add_private_images(classes: list[ClassResult], private: ImageSet, folder: Path) -> None:
    for entry in classes:
        entry.private_images = [
            _save(ImageOps.fit(image, (128, 128)), folder, f"private_images/{entry.index}/{n}.png")
            for n, image in enumerate(pick(private.only([entry.index]), slice(PRIVATE_PER_CLASS)))
        ]


def _save(image: Image.Image, folder: Path, name: str) -> str:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image.info.clear()  # no colour profile or other metadata travels with a picture
    image.save(folder / name)
    return name
