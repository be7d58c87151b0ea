"""Puts an audit or a study in `--out`, which may also hold the user's own files."""

import re
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from leakgauge.limits import ATTACK_NAME
from leakgauge.private_files import UNFINISHED
from leakgauge.result import AuditResult
from leakgauge.store.base import Place, upload_folder
from leakgauge.store.local import lock
from leakgauge.study_result import StudyResult

RECORDS = ("result.json", "study.json")
SHARED_FOLDERS = ("attacks", "audits")  # common names, so only our own entries in them are touched
OUR_FOLDER = re.compile(rf"reconstructions|attacks/{ATTACK_NAME}|audits/\d+")
# Matches the start of every name that an audit or a study may write in `--out`.
WRITTEN = re.compile(
    rf"({OUR_FOLDER.pattern}|private_images|result\.json|report\.html|summary\.md|junit\.xml|scores\.csv"
    r"|study\.json|study\.csv)(/|$)"
)


def install(folder: Path, out: Place) -> None:
    """Copies `folder` into `out`. Once it has all arrived, what is in the way moves to `previous/<time>/`."""
    arriving = UNFINISHED + secrets.token_hex(8)
    new = [
        path.relative_to(folder).as_posix()
        for top in folder.iterdir()
        for path in (top.iterdir() if top.name in SHARED_FOLDERS else [top])
    ]
    try:
        upload_folder(out, arriving, folder)
        with lock("out", out.address):
            earlier = out.stat("result.json") or out.stat("study.json")
            time = datetime.fromtimestamp(earlier.modified, UTC) if earlier else datetime.now(UTC)
            previous = f"previous/{time:%Y%m%dT%H%M%S.%f}Z"
            while out.entries(previous):
                previous += "_"
            # The record moves out first and in last: where there is one, the rest is whole.
            for name in sorted({*_earlier_entries(out), *new}, key=lambda name: name not in RECORDS):
                out.move(name, f"{previous}/{name}")
            for name in sorted(new, key=lambda name: name in RECORDS):
                out.move(f"{arriving}/{name}", name)
    except OSError, KeyboardInterrupt:
        out.delete_folder(arriving)
        raise
    out.delete_folder(arriving)


def _earlier_entries(out: Place) -> list[str]:
    """The names in `out` that the earlier audit or study wrote, according to its record there."""
    names, folders = [], []
    with suppress(ValidationError):
        result = AuditResult.model_validate_json(out.read("result.json") or b"")
        names += ["result.json", "report.html", "summary.md", "junit.xml"]
        if result.membership:
            names.append("scores.csv")
        if inversion := result.inversion:
            if any(entry.private_images for entry in inversion.classes):
                names.append("private_images")
            folders += [attack.folder for attack in inversion.attacks]
    with suppress(ValidationError):
        study = StudyResult.model_validate_json(out.read("study.json") or b"")
        names += ["study.json", "report.html", "study.csv"]
        folders += [cell.folder for cell in study.cells]
    return names + list(filter(OUR_FOLDER.fullmatch, folders))
