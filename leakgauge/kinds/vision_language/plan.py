"""Checks the inputs of an audit of a vision-language model, and says what it will run."""

import re
from dataclasses import dataclass, replace
from typing import Any

from leakgauge.access import Access
from leakgauge.attacks.membership import FAMILIES, Suited
from leakgauge.config import AuditOptions
from leakgauge.config.kinds import VisionLanguageOptions
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, Problems
from leakgauge.kinds.contract import Kind, Plan, Ready, Section
from leakgauge.models.checkpoints.bases import NO_BASE
from leakgauge.models.checkpoints.files import WEIGHTS
from leakgauge.models.vlm.endpoint import Endpoint
from leakgauge.models.vlm.weights import VLMTarget, find_vlm
from leakgauge.planning.cost import gflops
from leakgauge.planning.inputs import AuditInputs
from leakgauge.planning.judges import locate_judges
from leakgauge.planning.overlaps import check_overlaps
from leakgauge.result import DataRecord
from leakgauge.sections.contract import Skipped
from leakgauge.sections.membership.cohort import IMAGES_FOR_LOW, Scored, choose_families
from leakgauge.sections.membership.controls import UNKNOWN_BASE
from leakgauge.sections.membership.folders import read_cohort
from leakgauge.stats.rule import Doubt
from leakgauge.tasks.membership.section import MembershipSection
from leakgauge.tasks.membership.vlm import vlm_scores
from leakgauge.tasks.step import Run

GFLOP_PER_GIGABYTE = 2500  # for all the default attacks on one image, by the size of the weights
NO_CLASSES = Skipped("It rebuilds a classifier's classes, and this model has none.")


@dataclass(frozen=True)
class VisionLanguageTarget:
    name: str
    sha256: str  # of the weights, or of an endpoint's address and the model's name there
    access: Access
    model: VLMTarget | Endpoint


@dataclass(frozen=True)
class VisionLanguagePlan(Plan[VisionLanguageTarget]):
    membership: MembershipSection[VisionLanguageTarget]
    data: DataRecord

    def sections(self) -> dict[str, Section[VisionLanguageTarget] | Skipped]:
        return {"inversion": NO_CLASSES, "membership": self.membership}

    def make_ready(self, run: Run) -> Ready[VisionLanguageTarget]:
        details, not_tested = _details(self.target.model), {}
        if not details.get("base"):
            why = "It is a second control, and needs the weights and an adapter or --base."
            not_tested["the model before fine-tuning"] = why
        return Ready(self.target, details, self.data, not_tested)

    def seconds_per_pass(self) -> float | None:
        if isinstance(self.target.model, Endpoint):
            return None
        folder = self.target.model.weights.base.folder()
        gigabytes = sum(file.stat().st_size for pattern in WEIGHTS for file in folder.glob(pattern)) / 1e9
        return GFLOP_PER_GIGABYTE * gigabytes / gflops(self.inputs.device)

    def notes(self) -> list[str]:
        """Someone who needs a low verdict should not wait an hour to hear that it was out of reach."""
        cohort = self.membership.cohort
        said = ["It cannot find low risk."] if cohort.doubts else []
        said += [f"{doubt.reason} {doubt.advice}" for doubt in cohort.doubts]
        if 0 < min(len(cohort.members), len(cohort.non_members)) < IMAGES_FOR_LOW:
            said.append(f"Low risk takes about {IMAGES_FOR_LOW} members and as many non-members.")
        return said


def _as_target(model: VLMTarget | Endpoint) -> VisionLanguageTarget:
    if isinstance(model, Endpoint):
        return VisionLanguageTarget(model.model, digest_of(model), "text", model)
    source = model.weights.adapter or model.weights.base
    return VisionLanguageTarget(source.name, source.sha256(), "weights", model)


def _details(model: VLMTarget | Endpoint) -> dict[str, Any]:
    if isinstance(model, Endpoint):
        return {"kind": "endpoint", "arch": "endpoint"}
    weights = model.weights
    before = weights if weights.adapter else model.before
    return {
        "kind": "vision-language",
        "arch": str(weights.base.config().get("model_type")),
        "revision": (weights.adapter or weights.base).revision,
        "base": f"{before.base.name}@{before.base.revision}" if before else None,
    }


def _recognises(inputs: AuditInputs) -> bool:
    """It has a vision encoder, and writes text. A model behind an endpoint has no files to go by."""
    if inputs.options.endpoint:
        return inputs.live is None
    writes = re.search("Generation|CausalLM", str(inputs.config.get("architectures")))
    return "vision_config" in inputs.config and bool(writes)


def plan_vision_language(inputs: AuditInputs, problems: Problems) -> VisionLanguagePlan:
    options = inputs.options
    suited: Suited = "endpoint" if options.endpoint else "weights"
    if options.only == "inversion":
        problems.add("--only inversion needs a classifier. A vision-language model has no classes.")
    problems.attempt(check_overlaps, inputs.given, options, None, inputs.given.out)
    model = problems.attempt(_find_model, options)
    families = problems.attempt(choose_families, options, suited) or ()
    roles = ["blind_encoder"]
    if options.endpoint or options.sweep or "icimia-text" in families:
        roles.append("embedder")
    judges = locate_judges(options, roles, problems)
    cohort, data = read_cohort(options, problems)
    if not model:
        raise problems.error()
    doubts = _weak_attacks(options, families)
    if isinstance(model, VLMTarget) and not (model.weights.adapter or model.before):
        doubts.append(UNKNOWN_BASE)
    cohort = replace(cohort, families=families, suited=suited, doubts=doubts)

    def score(run: Run, target: VisionLanguageTarget) -> Scored:
        return vlm_scores(run, target.model, options, cohort, judges.get("embedder"))

    section = MembershipSection(options, judges, cohort, score)
    return VisionLanguagePlan(inputs, _as_target(model), section, data)


def _weak_attacks(options: AuditOptions, families: tuple[str, ...]) -> list[Doubt]:
    if options.endpoint:
        reason = "Text answers alone miss even a model that has memorised its images."
        return [Doubt(reason, "Audit the weights, with --captions.")]
    if not any(FAMILIES[name].needs_captions for name in families):
        reason = (
            "Without the training captions, the attacks can miss a model that was only lightly fine-tuned."
        )
        return [Doubt(reason, "Pass --captions, with captions of the same kind for the non-members.")]
    return []


def _find_model(options: AuditOptions) -> VLMTarget | Endpoint:
    if not options.model:
        raise InputError(
            "Name the MODEL: a Hugging Face name, a model or adapter folder, or its name at --endpoint."
        )
    if options.endpoint and options.base:
        raise InputError("--base needs the target's weights, and an endpoint gives only text.")
    if options.endpoint:
        return Endpoint(options.endpoint.rstrip("/").removesuffix("/chat/completions"), options.model)
    return find_vlm(options.model, None if options.base == NO_BASE else options.base, options.tiles)


VISION_LANGUAGE = Kind("a vision-language model", _recognises, plan_vision_language, (VisionLanguageOptions,))
