"""Command lines that a report gives."""

import json
import shlex
from typing import Any

from leakgauge.config import DELIVERY, FILE_OR_NAME, PATH_OPTIONS, AuditOptions, flag
from leakgauge.result import AuditResult


def command(options: dict[str, Any], redact: bool) -> str:
    """The command line for the options that differ from their defaults."""
    defaults, words = AuditOptions().model_dump(mode="json"), ["leakgauge", "audit"]
    for name in sorted(options, key=lambda name: name != "model"):
        value = options[name]
        if name in DELIVERY or value == defaults.get(name):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
            continue
        if name == "arch_args":
            value = json.dumps(value)
        elif isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        text = "REDACTED" if redact and name in FILE_OR_NAME | PATH_OPTIONS | {"endpoint"} else text
        words += [text] if name == "model" else [flag(name), text]
    return shlex.join(words)


def tuning_command(result: AuditResult, redact: bool = False) -> str | None:
    """Where judges that cannot read the classes may have kept inversion from a higher verdict."""
    inversion = result.inversion
    if not inversion or inversion.verdict in ("high", "low") or not inversion.unread_by or inversion.tuning:
        return None
    return command(result.options | {"tune_judges": "held-out"}, redact)
