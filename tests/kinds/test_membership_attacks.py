"""What every membership attack must do, on each kind of model whose weights it can read.

A new entry in `FAMILIES` is checked with no change here.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import leakgauge
from leakgauge.attacks.membership import FAMILIES, methods_of
from leakgauge.attacks.membership.classifier import cheap_scores
from leakgauge.attacks.membership.corruptions import PAPER
from leakgauge.config import AuditOptions
from leakgauge.data.images import open_image
from leakgauge.errors import Problems
from leakgauge.flows.session import run_flow
from leakgauge.kinds import plan_audit
from leakgauge.models.vlm.weights import VLMWeights
from leakgauge.stats.roc import auc
from leakgauge.store import open_store
from leakgauge.tasks.membership.classifier import classifier_scores
from leakgauge.tasks.membership.vlm import vlm_scores
from leakgauge.tasks.step import Run

import tiny
from fine_tuning import fine_tune

CPU = torch.device("cpu")
KINDS = ("classifier", "weights")
CASES = [(kind, name) for kind in KINDS for name, family in FAMILIES.items() if kind in family.suits]


class Audited:
    """A planned audit with all the attacks, and the scores that they give together."""

    def __init__(self, **options):
        self.plan = plan_audit(AuditOptions(**options, membership="all", only="membership"), None, Problems())
        self.cohort = self.plan.membership.cohort
        self.together = self.scores(self.cohort)

    def scores(self, cohort):
        plan, options = self.plan, self.plan.inputs.options
        run = Run(open_store(options.store), CPU)

        def score():
            if options.members:
                return vlm_scores(run, plan.target.model, options, cohort, plan.membership.judges["embedder"])
            by_half = plan.classifier.by_half
            return classifier_scores(run, cohort, plan.target, by_half, plan.references, False, plan.base)

        return run_flow("test", "membership attacks", run, score).own


@pytest.fixture(scope="module")
def classifier(shapes, tiny_encoders, tmp_path_factory):
    """Its labels say nothing about the shapes, so it can only memorise."""
    folder = tmp_path_factory.mktemp("memoriser")
    for number, file in enumerate(sorted(shapes.glob("*/*/[0-7].png"))):
        copy = folder / "data" / file.parent.parent.name / f"class-{number % 6}/{number}.png"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    shared = {"arch": "leakgauge.models.small:convnet", "data": folder / "data"}
    model = leakgauge.train(**shared, epochs=25, batch_size=16, out=folder / "model.safetensors")
    return Audited(**shared, **tiny_encoders, model=model)


@pytest.fixture(scope="module")
def weights(shapes, tiny_encoders, tmp_path_factory):
    folder, captions = tmp_path_factory.mktemp("adapter"), {}
    for number, side in enumerate(["members", "non_members"]):
        (folder / side).mkdir()
        for file in sorted(shapes.glob(f"test/*/{number}.png")):
            shutil.copy(file, folder / side / (name := f"{file.parent.name}-{number}.png"))
            captions[name] = f"a {file.parent.name}"
    (folder / "captions.json").write_text(json.dumps(captions))
    torch.manual_seed(0)
    base, files = VLMWeights(tiny.saved(tiny.llava(), folder / "base")), sorted(folder.glob("members/*"))
    *_, adapter = fine_tune(
        base, list(map(open_image, files)), [captions[f.name] for f in files], "?", 2, CPU
    )
    adapter.save_pretrained(folder / "adapter")
    sets = {name: folder / name for name in ("members", "non_members")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leakgauge.models.vlm.local.fast_dtype", lambda _: torch.float32)
        yield Audited(**sets, **tiny_encoders, model=folder / "adapter", captions=folder / "captions.json")


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_an_attack_gives_each_image_a_finite_score_that_it_declares(kind, name, request):
    audited = request.getfixturevalue(kind)
    own = audited.together.keys() & FAMILIES[name].scores.keys()
    assert own and audited.together.keys() <= methods_of(audited.cohort.families).keys()
    for score in own:
        assert audited.together[score].shape == (audited.cohort.known,)
        assert np.isfinite(audited.together[score]).all()


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_score_depends_neither_on_the_other_attacks_nor_on_the_set_that_an_image_is_in(kind, name, request):
    audited = request.getfixturevalue(kind)
    cohort, half = audited.cohort, len(audited.cohort.members)
    captions = cohort.captions and cohort.captions[half:] + cohort.captions[:half]
    swapped = replace(cohort, members=cohort.non_members, non_members=cohort.members, captions=captions)
    alone = audited.scores(replace(swapped, families=(name,)))
    assert alone.keys() == audited.together.keys() & FAMILIES[name].scores.keys()
    for score, values in alone.items():
        assert np.roll(values, half) == pytest.approx(audited.together[score], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", [name for kind, name in CASES if kind == "classifier" and name not in PAPER])
def test_members_of_a_classifier_that_memorised_them_score_higher(name, classifier):
    is_member = np.arange(classifier.cohort.known) < len(classifier.cohort.members)
    for score in classifier.together.keys() & FAMILIES[name].scores.keys():
        assert auc(classifier.together[score], is_member) > 0.65


@pytest.mark.parametrize("corruption", PAPER.values(), ids=str)
def test_icimia_scores_an_image_higher_whose_features_survive_the_corruption(corruption, classifier):
    """That is all it measures. Memorised labels alone leave it at chance."""
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    images = [Image.new("RGB", (32, 32), (128, 128, 128)), Image.fromarray(noise)]
    scores = cheap_scores(classifier.plan.target, images, [0, 0], (), [corruption], CPU)
    flat, noisy = scores[corruption.score_name("features")]
    assert flat == pytest.approx(1, abs=1e-3) and noisy < 0.99
