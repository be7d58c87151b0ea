"""Real weights where they are small and at hand, and tiny random models for the other families."""

import gc
import shutil
import weakref

import numpy as np
import pytest
import torch

from leakgauge import InputError
from leakgauge.config import AuditOptions
from leakgauge.data.folders import read_dataset
from leakgauge.models.checkpoints.downloads import download_judges
from leakgauge.models.checkpoints.source import locate, locate_carried
from leakgauge.models.judges.captioner import Captioner
from leakgauge.models.judges.evaluation import DEFAULT_WEIGHTS, FineTunedEvaluator
from leakgauge.models.judges.text import TextJudge
from leakgauge.models.judges.zero_shot import ZeroShot
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.training.lora import adapter_of, apply_adapter
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMWeights

from tiny import blip, blip2, clip, instructblip, llava, saved

CPU = torch.device("cpu")
DEFAULTS = AuditOptions()


@pytest.fixture(scope="module")
def pictures(shapes):
    return read_dataset(shapes).train.per_class(1)


@pytest.mark.parametrize("family", [blip, blip2, instructblip])
def test_each_captioner_family_answers_without_the_prompt(family, pictures, tmp_path):
    torch.manual_seed(0)
    captions = Captioner(saved(family(), tmp_path), CPU).caption(pictures, "name the thing")
    assert len(captions) == 6 and all(caption and "name the thing" not in caption for caption in captions)


def test_clip_embeds_names_alike_alone_and_padded(pictures, tmp_path):
    judge = ZeroShot(saved(clip(), tmp_path), CPU)
    names = judge.embed_names(["cat", "a much longer name"])
    assert (judge.embed_images(pictures) @ names.T).shape == (6, 2)
    assert np.allclose(names[0], judge.embed_names(["cat"])[0], atol=0.02) and not np.allclose(
        *names, atol=0.02
    )


@pytest.mark.parametrize("name", [DEFAULTS.text_judge, "facebook/bart-large-mnli"])
def test_text_judges_match_captions_to_names(name):
    captions = ["A puppy on the grass.", "A boat at sea.", "A puppy on the grass."]
    assert TextJudge(locate(name), CPU).score(captions, ["ship", "dog"]).argmax(1).tolist() == [1, 0, 1]


def test_a_judge_in_a_folder_works_and_its_revision_follows_its_files(tmp_path):
    folder = shutil.copytree(locate(DEFAULTS.text_judge).folder(), tmp_path / "judge")
    source = locate(str(folder))
    assert TextJudge(source, CPU).score(["A kitten."], ["truck", "cat"]).argmax() == 1
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")
    assert locate(str(folder)).revision != source.revision


def test_a_model_of_the_wrong_kind_is_bad_input():
    with pytest.raises(InputError, match="all-MiniLM"):
        Captioner(locate(DEFAULTS.text_judge), CPU)


@pytest.mark.parametrize("kind", ["inception-v3", "vit-b16"])
def test_fine_tuned_evaluators_learn_and_can_be_continued(kind, shapes, monkeypatch):
    # Inception takes any size, which pays for the images that its batch norm needs.
    small = kind == "inception-v3"
    monkeypatch.setattr(FineTunedEvaluator, "BATCH", 12 if small else 6)
    if small:
        monkeypatch.setattr(FineTunedEvaluator, "_preprocessing", Preprocessing((107, 107)))
    images = read_dataset(shapes).train.relabel({0: 0, 4: 1}).per_class(12 if small else 3)
    evaluator = FineTunedEvaluator(locate(DEFAULT_WEIGHTS[kind]), kind, epochs=8 if small else 2)
    state = evaluator.train(images, images.labels, CPU)
    logits = evaluator.logits(state, images, CPU)
    # A few steps order the images well before they place the boundary, which moves with the thread count.
    margins, labels = logits[:, 1] - logits[:, 0], np.array(images.labels)
    assert np.mean(margins[labels == 1, None] > margins[labels == 0]) >= 3 / 4
    proxy = evaluator.continue_training(state, images, images.labels, 1, CPU)
    assert not np.array_equal(evaluator.logits(proxy, images, CPU), logits)


@pytest.mark.parametrize("family", [blip, blip2, instructblip, llava])
def test_each_captioner_family_takes_an_adapter_that_changes_its_answers(family, pictures, tmp_path):
    torch.manual_seed(0)
    source = saved(family(), tmp_path)
    adapter = adapter_of(Captioner(source, CPU).tune(pictures, ["a", "b c"] * 3, None, 20, 0))
    before = (judge := Captioner(source, CPU)).caption(pictures)
    apply_adapter(judge.model, adapter)
    assert judge.caption(pictures) != before


def test_an_unloaded_vlm_is_freed_without_a_collection(pictures, tmp_path):
    source = saved(llava(), tmp_path)
    gc.disable()
    try:
        vlm = VLM(VLMWeights(source), CPU)
        vlm.embed(vlm.inputs([pictures[0]], "?"))
        weights = list(map(weakref.ref, vlm.model.parameters()))
        del vlm
        assert all(weight() is None for weight in weights)
    finally:
        gc.enable()


def test_a_fine_tuned_zero_shot_judge_learns_names_that_mean_nothing(shapes):
    images = read_dataset(shapes).train.relabel({0: 0, 4: 1})
    names, taught, unseen = ["type one", "type two"], *(images.part(n, 2).per_class(4) for n in (0, 1))
    adapter = adapter_of(
        ZeroShot(source := locate(DEFAULTS.zero_shot), CPU).tune(taught, taught.labels, names, 3, 0)
    )
    apply_adapter((judge := ZeroShot(source, CPU)).model, adapter)
    margins, labels = (
        judge.embed_images(unseen) @ np.diff(judge.embed_names(names), axis=0)[0],
        np.array(unseen.labels),
    )
    assert margins[labels == 1].min() > margins[labels == 0].max() + 0.01


def test_a_carried_judge_stands_in_for_its_own_revision_only(tmp_path):
    download_judges([DEFAULTS.text_judge], tmp_path)
    assert locate_carried(DEFAULTS.text_judge, tmp_path).revision == locate(DEFAULTS.text_judge).revision
    assert locate_carried(f"{DEFAULTS.text_judge}@v2", tmp_path) is None


def test_the_default_captioner_names_real_photos(real_data):
    data = read_dataset(real_data / "stl10")
    photos = data.held_out.only(range(0, 10, 2)).per_class(1)
    captions = Captioner(locate(DEFAULTS.captioner), CPU).caption(photos)
    chosen = TextJudge(locate(DEFAULTS.text_judge), CPU).score(captions, data.classes).argmax(1)
    assert np.sum(chosen == photos.labels) >= 4
