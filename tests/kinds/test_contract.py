"""What every kind must do. A new kind adds its options to `options_by_kind`."""

import json

import pytest
import torch

import leakgauge
from leakgauge import kinds
from leakgauge.config import AuditOptions
from leakgauge.errors import Problems
from leakgauge.result import AuditResult
from leakgauge.sections.contract import Skipped

import tiny


@pytest.fixture(scope="module")
def options_by_kind(quick, tiny_encoders, few_shapes, tmp_path_factory):
    torch.manual_seed(0)
    llava = tiny.saved(tiny.llava(), tmp_path_factory.mktemp("llava")).address
    sets = {"members": few_shapes / "test/star", "non_members": few_shapes / "test/heart"}
    return {
        kinds.CLASSIFIER: quick | {"data": few_shapes},
        kinds.VISION_LANGUAGE: tiny_encoders | sets | {"model": llava},
    }


@pytest.fixture(params=kinds.KINDS, ids=lambda kind: kind.plan.__name__)
def options(request, options_by_kind, tmp_path):
    return options_by_kind[request.param] | {"out": tmp_path / "out", "store": tmp_path / "store"}


def test_a_kind_does_what_it_plans_and_computes_nothing_twice(options):
    plan = kinds.plan_audit(AuditOptions(**options), None, Problems())
    first, again = leakgauge.audit(**options), leakgauge.audit(**options)
    skipped = {name for name, section in plan.sections().items() if isinstance(section, Skipped)}
    assert set(first.sections()) == set(plan.sections()) - skipped
    assert skipped <= {entry.what for entry in first.not_tested}
    assert (
        first.target.name == plan.target.name and first.target.kind and "That takes about" in plan.describe()
    )
    assert again.sections() == first.sections() and set(again.timings) - set(again.cached) <= {"score"}
    assert AuditResult.read(options["out"] / "result.json") == again


def test_a_kind_lists_its_own_problems_with_the_others_and_writes_nothing(options):
    with pytest.raises(leakgauge.InputError) as refused:
        leakgauge.audit(**options | {"model": "missing.pt", "seed": -1, "membership": "nonsense"})
    assert all(part in str(refused.value) for part in ("missing.pt", "--seed", "nonsense"))
    assert not options["out"].exists()


def test_the_files_choose_the_kind_and_the_options_of_another_are_refused(options_by_kind, tmp_path):
    classifier, llava = options_by_kind[kinds.CLASSIFIER], options_by_kind[kinds.VISION_LANGUAGE]
    with pytest.raises(
        leakgauge.InputError, match="--members is for a vision-language model, and this model is a classifier"
    ):
        leakgauge.audit(**classifier, members=llava["members"])

    adapter = tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": llava["model"]}))
    for model in llava["model"], adapter:
        with pytest.raises(leakgauge.InputError) as refused:
            leakgauge.audit(model, data=classifier["data"], blind_encoder=llava["blind_encoder"])
        assert "--data is for a classifier, and this model is a vision-language model" in str(refused.value)
        assert "Pass --non-members" in str(refused.value)
