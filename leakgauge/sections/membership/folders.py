"""Reads the images of a membership test from --members, --non-members and --query."""

from dataclasses import replace
from pathlib import Path

from leakgauge.config import AuditOptions, flag
from leakgauge.data.captions import read_captions
from leakgauge.data.folders import read_images
from leakgauge.data.image_sets import ImageSet
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.result import DataRecord, ImagesRecord
from leakgauge.sections.membership.cohort import MIN_IMAGES, Cohort, names_under

KNOWN = ("members", "non_members")
SETS = (*KNOWN, "query")
MAX_CAPTIONS = 20  # for one image


def read_cohort(options: AuditOptions, problems: Problems) -> tuple[Cohort, DataRecord]:
    """Raises all the `problems` so far, with its own."""
    if not options.non_members and (options.members or not options.query or options.threshold is None):
        problems.add("Pass --non-members: images from the same source that the model was not trained on.")
    elif not options.members and not options.query:
        problems.add("Pass --members, images that the model was trained on, or --query.")
    roots = {name: Path(getattr(options, name)) for name in SETS if getattr(options, name)}
    read = {name: problems.attempt(read_images, root, flag(name)) for name, root in roots.items()}
    found = {name: each for name, each in read.items() if each}
    if len(found) < len(roots):
        raise problems.error()

    sets = {name: found[name][0] if name in found else ImageSet() for name in SETS}
    inside, outside = ({file.sha256 for file in sets[name].files} for name in KNOWN)
    kept, copies = dict(sets), 0
    for name in (name for name in KNOWN if name in roots):
        fresh = ImageSet.distinct(sets[name].without(inside & outside).files)
        copies += len(sets[name]) - len(fresh)
        kept[name] = ImageSet(fresh.files[: options.membership_images])
        if len(fresh) < MIN_IMAGES:
            problems.add(
                f"{flag(name)} has {len(fresh)} images of its own, and needs {MIN_IMAGES}; 100 are better."
            )
    names = [file for name, root in roots.items() for file in names_under(root, kept[name])]
    captions = None
    if options.captions:
        captions = problems.attempt(_captions, Path(options.captions), sets, kept, names)
    if problems.found:
        raise problems.error()
    record = DataRecord(
        sets={"captions": ImagesRecord(sha256=digest_of(captions), count=len(captions))} if captions else {},
        unreadable=[file for _, unreadable in found.values() for file in unreadable],
        duplicates=copies,
    )
    cohort = Cohort(kept["members"], kept["non_members"], kept["query"], names, captions)
    return replace(cohort, training_images=len(inside - outside)), record


def _captions(
    path: Path, sets: dict[str, ImageSet], kept: dict[str, ImageSet], names: list[str]
) -> list[list[str]]:
    """For the kept images. The queries get theirs only where all of them have one."""
    files = [file.path for images in sets.values() for file in images.files if isinstance(file.path, Path)]
    by_file = dict(zip(files, read_captions(path, files), strict=True))
    captions = [
        by_file[file.path] for images in kept.values() for file in images.files if isinstance(file.path, Path)
    ]
    known = len(captions) - len(kept["query"])
    if known and not any(captions[known:]):
        captions = captions[:known]
    if lacking := [name for name, own in zip(names, captions, strict=False) if not own]:
        raise InputError(
            f"{path} has no caption for {first_few(lacking)}. Members and non-members need them alike."
        )
    if max(map(len, captions)) > MAX_CAPTIONS:
        raise InputError(
            f"{path} has over {MAX_CAPTIONS} captions for one image. Keep those used in training."
        )
    return captions
