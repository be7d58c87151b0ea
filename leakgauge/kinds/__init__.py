"""The kinds of model that can be audited. A new one is a folder here, and a line in `KINDS`."""

from pathlib import Path
from typing import Any

from leakgauge.config import AuditOptions, flag
from leakgauge.errors import Problems
from leakgauge.kinds.classifier.plan import CLASSIFIER
from leakgauge.kinds.contract import Kind, Plan
from leakgauge.kinds.vision_language.plan import VISION_LANGUAGE
from leakgauge.models.checkpoints.loading import Live
from leakgauge.planning.data_and_arch import PythonObjects
from leakgauge.planning.inputs import gather_inputs

KINDS: list[Kind] = [VISION_LANGUAGE, CLASSIFIER]  # the first that recognises a model audits it


def plan_audit(
    options: AuditOptions, model: Live | Path | None, problems: Problems, objects: PythonObjects | None = None
) -> Plan[Any]:
    """`model` stands in for the option of that name. `problems` holds what was wrong with the options."""
    inputs = gather_inputs(options, model, objects or PythonObjects(), problems)
    found = next((kind for kind in KINDS if kind.recognises(inputs)), None)
    # Where the files are missing or unknown, the kind that the user seems to mean says what is wrong.
    kind = found or next((kind for kind in KINDS if _given(options, kind)), CLASSIFIER)
    but = f", and this model is {kind.title}" if found else ""
    for other in KINDS:
        for name in sorted(_given(options, other) - _given(options, kind)):
            problems.add(f"{flag(name)} is for {other.title}{but}.")
    return kind.plan(inputs, problems)


def _given(options: AuditOptions, kind: Kind) -> set[str]:
    """A kind's options that the user gave. Those with a default do no harm where they are not read."""
    fields = (item for own in kind.options for item in own.model_fields.items())
    return {name for name, field in fields if getattr(options, name) and not field.default}
