"""The options of each command, composed from those of the kinds and the sections.

Each option is defined once. Flags, YAML and Python all fill these models.
"""

import os
from typing import Any, Literal, get_args, get_type_hints

from pydantic import Field

from leakgauge.addresses import data_folder, normalise
from leakgauge.config.fields import option
from leakgauge.config.kinds import ClassifierOptions, ClassifierTrainingOptions, VisionLanguageOptions
from leakgauge.config.sections import InversionOptions, JudgeOptions, MembershipOptions
from leakgauge.config.values import Address, Limits, LocalCode, Named, Names, Scheduler, Url


def default_store() -> str:
    return normalise(os.environ.get("LEAKGAUGE_STORE") or str(data_folder()))


class CommonOptions(ClassifierTrainingOptions):
    """What `train` and `audit` share."""

    seed: int = option(0, "Run", "N", "Seeds training, the attack and the sample of classes.", ge=0, lt=2**32)
    device: str = option(
        "auto", "Run", "NAME", "auto, cpu, cuda or cuda:N.", pattern=r"^(auto|cpu|cuda(:\d+)?)$"
    )
    store: Address = Field(
        default_factory=default_store,
        description="A folder or bucket for steps and history. $LEAKGAUGE_STORE, or your data folder.",
        json_schema_extra={"group": "Run", "metavar": "DIR"},
    )


class TrainOptions(CommonOptions):
    out: Address = option("model.safetensors", "Run", "FILE", "The checkpoint to write.")


# Pydantic lists the fields of the last base first, and --help follows that order.
class AuditOptions(
    JudgeOptions, MembershipOptions, VisionLanguageOptions, InversionOptions, ClassifierOptions, CommonOptions
):
    model: Named | None = option(
        None, "Target", "MODEL", "A checkpoint, an ONNX file, a model folder or a Hugging Face name."
    )
    name: str | None = option(
        None,
        "Target",
        "TEXT",
        "The model's name in the history. The checkpoint's own.",
        min_length=1,
        max_length=200,
    )
    base: Named | None = option(
        None, "Membership", "MODEL", "The weights before fine-tuning, or none for random ones. Looked for."
    )
    only: Literal["membership", "inversion"] | None = option(
        None, "Run", "SECTION", "membership or inversion: run that alone, and load nothing for the other."
    )
    dask: Scheduler | None = option(None, "Run", "ADDRESS", "A Dask scheduler whose workers share the store.")
    classes_are_public: bool = option(False, "Verdict", "", "Keep inversion out of the overall verdict.")

    out: Address = option("leakgauge-audit", "Report", "DIR", "Receives the report, result and images.")
    show_private_images: bool = option(False, "Report", "", "Show real training images in the report.")
    redact: bool = option(False, "Report", "", "Leave every image, caption and file name out of the report.")
    marking: str | None = option(None, "Report", "TEXT", "A handling banner for every page.", max_length=200)

    fail_on: Limits | None = option(
        None,
        "Gate",
        "LEVEL",
        "Exit 1 from this verdict up: high, medium or inversion=high,membership=medium.",
    )
    baseline: Address | None = option(
        None, "Gate", "RESULT", "Exit 1 where a verdict, a measure or a class is worse than in this audit."
    )

    def leaves_out(self, section: str) -> bool:
        return self.only not in (None, section)


class ServeOptions(AuditOptions):
    """The audit's options hold for every model, unless its entry under `models` says otherwise."""

    watch: Address | None = option(None, "Service", "DIR", "The folder or bucket in which checkpoints land.")
    cron: str = option("0 2 * * *", "Service", "CRON", "When the nightly audit runs.")
    timezone: str = option("UTC", "Service", "NAME", "The schedule's time zone, such as Europe/Paris.")
    host: str = option(
        "127.0.0.1", "Service", "HOST", "Where to listen. Beyond loopback it needs a password."
    )
    port: int | None = option(
        None, "Service", "N", "For the UI and reports. 4200, or 4201 beside another server.", ge=1, le=65535
    )
    url: Url | None = option(None, "Service", "URL", "The address at which browsers reach that port.")
    at_once: int = option(2, "Service", "N", "Runs that may go on at the same time.", ge=1)
    prefix: str = option(
        "",
        "Service",
        "TEXT",
        "Starts the deployments' names, where services share a server.",
        pattern=r"^[\w-]*$",
    )
    models: dict[str, dict[str, Any]] = Field(
        {}, description="In a file only: each model's own options, by name."
    )


def _of_type(*types: Any) -> set[str]:
    """The options that are declared as one of these, with or without `None` or another form beside it."""
    hints = get_type_hints(ServeOptions, include_extras=True)
    return {
        name
        for name in ServeOptions.model_fields
        if any(each in types for each in (hints[name], *get_args(hints[name])))
    }


CODE_OPTIONS = _of_type(LocalCode)  # FILE.py:NAME
PATH_OPTIONS = _of_type(Address) - {"baseline"}  # which may also be the id of an audit
FILE_OR_NAME = (_of_type(Named, Names, LocalCode) - {"attack", "membership"}) | {"baseline"}
# These say where an audit runs and what is done with it, and change no figure.
DELIVERY = {"store", "out", "dask", "name", "fail_on", "baseline", "judges"}
