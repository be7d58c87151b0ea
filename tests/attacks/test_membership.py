import math
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from leakgauge.attacks.membership import classifier, corruptions, likelihood, update
from leakgauge.attacks.membership.white_box import Asked, Attacker
from leakgauge.data.folders import read_dataset
from leakgauge.models.vlm import encoder
from leakgauge.models.vlm.weights import VLMTarget, VLMWeights

import tiny

CPU = torch.device("cpu")
ln = math.log
# One position of the image, one of the instruction, and two of the description.
P = torch.tensor([[0.25, 0.25, 0.5], [0.5, 0.25, 0.25], [0.8, 0.1, 0.1], [0.6, 0.3, 0.1]])
TOKENS = torch.tensor([0, 1, 0, 2])
SLICES = {"img": torch.tensor([0]), "inst": torch.tensor([1]), "desp": torch.tensor([2, 3])}
SHANNON = [1.5 * ln(2), -0.8 * ln(0.8) - 0.2 * ln(0.1), -0.6 * ln(0.6) - 0.3 * ln(0.3) - 0.1 * ln(0.1)]
WORKED = {
    "perplexity/inst": -4,
    "perplexity/desp": -math.sqrt(1 / (0.8 * 0.1)),
    "perplexity/inst+desp": -(50 ** (1 / 3)),
    "min_k/desp": ln(0.1),
    "max_prob_gap/img": ln(2),
    "max_prob_gap/desp": (ln(8) + ln(2)) / 2,
    "max_renyi_1_0/inst+desp": -SHANNON[0],
    "max_renyi_1_10/desp": -SHANNON[2],
    "max_renyi_1_100/inst+desp": -sum(SHANNON) / 3,
    "max_renyi_0.5_100/img": -2 * ln(1 + math.sqrt(0.5)),
    "max_renyi_2_100/desp": (ln(0.66) + ln(0.46)) / 2,
    "mod_renyi_1/inst": 0.75 * ln(0.25) + 0.5 * ln(0.5) + 0.25 * ln(0.75),
    "mod_renyi_2/inst": -(0.75**2 + 0.5**2 + 0.25**2),
    "mod_renyi_0.5/inst": 2 * (0.75 * -0.5 + 0.5 * (math.sqrt(0.5) - 1) + 0.25 * (math.sqrt(0.75) - 1)),
    "mod_renyi_2/desp": -((0.04 + 0.01 + 0.01) + (0.81 + 0.36 + 0.09)) / 2,
}


def test_the_baselines_match_values_worked_from_their_formulas():
    scores = likelihood.likelihood_scores(P.log() + 3, TOKENS, SLICES)
    assert {name: scores[name] for name in WORKED} == pytest.approx(WORKED, abs=1e-5)
    assert len(scores) == 55 and not {"perplexity/img", "min_k/img", "mod_renyi_1/img"} & scores.keys()
    assert likelihood.top_mean(torch.arange(19.0), 20) == 17  # the largest three


def test_aug_kl_runs_from_the_original_and_sums_over_a_slice():
    found = likelihood.divergences(P.log(), torch.zeros(4, 3), SLICES)
    each = [ln(3) - entropy for entropy in SHANNON]
    expected = {"img": each[0], "inst": each[0], "desp": sum(each[1:]), "inst+desp": sum(each)}
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_certain_or_impossible_token_gives_finite_scores():
    logits = torch.tensor([[0, -torch.inf, 200]] * 4)
    assert np.isfinite(list(likelihood.likelihood_scores(logits, TOKENS, SLICES).values())).all()


def test_corruptions_do_what_their_names_say_and_augmentations_follow_the_image():
    (pixels := np.zeros((9, 9, 3), np.uint8))[4, 4] = 250, 0, 0
    image = Image.fromarray(pixels)
    gaussian, motion, _ = (np.asarray(c.apply(image))[..., 0] for c in corruptions.PAPER.values())
    assert motion[4].tolist() == [0, 0, 50, 50, 50, 50, 50, 0, 0] and motion.sum() == 250
    assert gaussian[4, 4] == round(250 * (6 / 16) ** 2) and (gaussian == gaussian.T).all()
    red = np.asarray(corruptions.PAPER["icimia-jpeg"].apply(Image.new("RGB", (16, 16), "red")))
    assert red[..., 0].min() > 200 > red[..., 2].max()
    assert corruptions.augmented(image) == corruptions.augmented(image.copy())


def test_an_update_gives_away_the_inputs_that_made_it():
    torch.manual_seed(0)
    images = torch.randn(40, 4, 300) + 3 * torch.randn(300)
    change = torch.randn(100, 80) @ images[:20].flatten(0, 1)
    directions = update.weak_directions(torch.zeros(100, 300), change)
    scores = [update.overlap(tokens, directions) for tokens in images]
    assert np.mean(np.greater.outer(scores[:20], scores[20:])) > 0.95
    assert update.weak_directions(change, change) is None


def test_reference_models_tell_an_easy_image_from_a_memorised_one():
    own = np.array([5.0, 3.0])  # the loss would rank the first, an easy non-member, higher
    references, inside = np.array([[5.0, -2.0], [5.2, 3.0]]), np.array([[False, False], [True, True]])
    slope = classifier.offline_slope(references, inside)
    for attack in partial(classifier.rmia, slope=slope), classifier.lira:
        easy, memorised = attack(own, references, inside)
        assert memorised > easy
    assert classifier.confidence(torch.tensor([[900.0, 0, 0]]), [0]) == pytest.approx(900 - ln(2))


@pytest.mark.parametrize("family", [tiny.llava, tiny.blip2, tiny.instructblip])
def test_each_family_gets_the_same_scores_together_as_alone_from_one_encoding_of_each_copy(
    family, shapes, tmp_path, monkeypatch
):
    monkeypatch.setattr("leakgauge.models.vlm.local.fast_dtype", lambda _: torch.float32)
    torch.manual_seed(0)
    attacker = Attacker(VLMTarget(VLMWeights(tiny.saved(family(), tmp_path))), CPU)
    images = list(read_dataset(shapes).held_out.per_class(1))[:3]
    captions = [["a star"], ["two red hearts", "a thing"], ["x"]]
    families = (*corruptions.PAPER, "icimia-text", "likelihood", "aug-kl", "caption")
    encode, calls = attacker.target.encoder.encode, []
    attacker.target.encoder.encode = lambda *args, **kwargs: calls.append(1) or encode(*args, **kwargs)
    together, before = attacker.score(images, captions, Asked("describe it", families))
    assert len(calls) == 3 * 9 and not any(before) and not encoder.SEEN
    assert {"perplexity/desp", "aug_kl/desp", "icimia_encoder_jpeg_5", "caption"} <= together.scores.keys()
    predicts_its_prompt = family is not tiny.instructblip
    assert ("max_prob_gap/img" in together.scores) == predicts_its_prompt
    for name in families:
        alone = attacker.score(images[1:2], captions[1:2], Asked("describe it", (name,)))[0]
        assert alone.scores or alone.descriptions
        for key, (value,) in alone.scores.items():
            assert value == pytest.approx(together.scores[key][1], 1e-3, 1e-5)
        for key, (text,) in alone.descriptions.items():
            assert text == together.descriptions[key][1]


def test_a_captions_likelihood_is_the_models_own_loss(shapes, tmp_path):
    attacker = Attacker(VLMTarget(VLMWeights(tiny.saved(tiny.llava(), tmp_path))), CPU)
    vlm, image = attacker.target, read_dataset(shapes).held_out[0]
    (score,) = attacker.score([image], [["a red star"]], Asked("describe it", ("caption",)))[0].scores[
        "caption"
    ]
    inputs = vlm.processor(
        images=image, text="user: <image> describe it assistant: a red star", return_tensors="pt"
    )
    labels = inputs["input_ids"].clone()
    labels[:, :-4] = -100
    assert score == pytest.approx(
        -float(vlm.model(**inputs.to(vlm.model.dtype), labels=labels).loss), abs=0.05
    )
