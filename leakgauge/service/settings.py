"""The models that a service audits. Their options come from the operator alone, never from a run."""

import json
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from leakgauge.addresses import is_bucket
from leakgauge.config import (
    CODE_OPTIONS,
    DELIVERY,
    FILE_OR_NAME,
    PATH_OPTIONS,
    AuditOptions,
    ServeOptions,
    flag,
    parse_options,
)
from leakgauge.digests import digest_of, file_digest
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.store import open_place
from leakgauge.store.base import Place

SERVED = "LEAKGAUGE_SERVED"  # what `serve` was started with, for the processes of its runs
SERVE_ONLY = ServeOptions.model_fields.keys() - AuditOptions.model_fields.keys()
SERVICE_WIDE = (SERVE_ONLY - {"watch"}) | {"store", "name"}  # the options that one model cannot set
PRESENTATION = {"device", "marking", "redact", "show_private_images"}


@dataclass(frozen=True)
class Model:
    name: str
    options: AuditOptions
    watch: Place | None

    @property
    def is_scheduled(self) -> bool:
        """Without a source, a service only shows the history and audits on demand."""
        return bool(self.watch or self.options.model or self.options.train)

    def job(self, sha256: str) -> str:
        """A hash of one audit to do: the checkpoint, the options, and the files that the options name."""
        options = self.options.model_dump(mode="json", exclude=DELIVERY | PRESENTATION, exclude_defaults=True)
        for name in FILE_OR_NAME & options.keys():
            file = str(options[name]).rpartition(":")[0] if name in CODE_OPTIONS else str(options[name])
            if os.path.isfile(file):  # noqa: PTH113 (any length)
                options[name] = [file_digest(Path(file)), options[name].removeprefix(file)]
        return digest_of(self.name, options, sha256)

    def for_run(self, run_id: str, changes: dict[str, Any]) -> AuditOptions:
        """The options of one run, which gets a folder of its own under `out`."""
        folder = re.sub(r"[^\w.-]+", "-", self.name).strip(".-")[:60] or "model"
        out = f"{self.options.out}/{folder}/{datetime.now(UTC):%Y%m%d-%H%M%S}-{run_id[-8:]}"
        changes = {name: value for name, value in changes.items() if value is not None}
        problems = Problems()
        options = parse_options(AuditOptions, dict(self.options) | changes | {"out": out}, problems)
        if problems.found:
            raise problems.error()
        return options


@dataclass(frozen=True)
class Service:
    options: ServeOptions
    models: dict[str, Model]

    @property
    def store(self) -> Place:
        return open_place(self.options.store)

    def model(self, name: str | None) -> Model:
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name not in self.models:
            known = first_few(list(self.models), 10)
            raise InputError(f"Set `model` to one of the configured models: {known}.")
        return self.models[name]


def plan_service(given: dict[str, Any], problems: Problems) -> Service:
    options, models = parse_options(ServeOptions, given, problems), {}
    if options.trust_model_code:
        problems.add("A service never runs code from a checkpoint, so it does not take --trust-model-code.")
    shared = {name: value for name, value in options if name in AuditOptions.model_fields or name == "watch"}
    source = open_place(options.watch).address if options.watch else options.model or "model"
    default_name = options.name or PurePosixPath(source).name
    for name, own in (options.models or {default_name: {}}).items():
        found = Problems()
        for key in SERVICE_WIDE & own.keys():
            found.add(f"{key!r} cannot be set for one model.")
        merged = parse_options(ServeOptions, shared | own | {"name": name}, found)
        sources = bool(merged.watch) + bool(merged.model) + merged.train
        if sources > 1 or (options.models and not sources and not found.found):
            found.add("Give either --watch, the place where checkpoints land, or a MODEL to audit nightly.")
        if merged.watch and merged.held_out_accuracy is not None:
            found.add(
                "Each checkpoint has its own accuracy, so --watch takes no --held-out-accuracy. Save the "
                "figure in each checkpoint, under the key held_out_accuracy."
            )
        values = {key: getattr(merged, key) for key in AuditOptions.model_fields}
        audit = AuditOptions.model_construct(**values)
        models[name] = Model(name, audit, open_place(merged.watch) if merged.watch else None)
        problems.found += [f"{name}: {problem}" if options.models else problem for problem in found.found]
    return Service(options, models)


def check_places(service: Service, problems: Problems) -> None:
    """Checks every path and bucket now, so that a mistyped one does not first show in a nightly run."""
    problems.attempt(service.store.check_writable)
    for model in service.models.values():
        problems.attempt(open_place(model.options.out).check_writable)
        paths = {name: value for name, value in model.options if name in PATH_OPTIONS - DELIVERY}
        for name, address in (paths | {"watch": model.watch and model.watch.address}).items():
            if address and is_bucket(address):
                problems.attempt(open_place(address).check_writable)
            elif address and name == "watch" and not Path(address).is_dir():
                problems.add(f"{flag(name)} {address} is not a folder.")
            elif address and not Path(address).exists():
                problems.add(f"{flag(name)} {address} is not a folder or a file.")


def configured_service() -> Service:
    """The service that a run belongs to: as `serve` passed it on, or from a worker's LEAKGAUGE_CONFIG."""
    problems = Problems()
    if served := os.environ.get(SERVED):
        service = plan_service(json.loads(served), problems)
    elif file := os.environ.get("LEAKGAUGE_CONFIG"):
        # A worker runs each flow in a temporary folder, where the default `out` would be lost.
        path = Path(file).expanduser().absolute()
        os.chdir(path.parent)
        service = plan_service({"config": path}, problems)
    else:
        raise InputError(
            "Set LEAKGAUGE_CONFIG to the full path of your YAML file, in the worker's environment."
        )
    if problems.found:
        raise problems.error()
    return service
