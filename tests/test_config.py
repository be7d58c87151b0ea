import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.config import AuditOptions, parse_options
from leakgauge.errors import InputError, Problems


def parse(**given):
    problems = Problems()
    return parse_options(AuditOptions, given, problems), problems.found


@given(st.integers(8, 2048), st.integers(8, 2048), st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_text_and_python_values_give_the_same_options(height, width, mean):
    typed = parse(size=f"{height}x{width}", mean=", ".join(map(str, mean)))
    assert typed == parse(size=(height, width), mean=mean) and not typed[1]


@given(st.sampled_from(sorted(AuditOptions.model_fields)), st.text(max_size=12))
def test_any_text_is_a_value_or_a_problem_that_names_its_flag(name, text):
    _, problems = parse(**{name: text})
    assert all(problem.startswith("--" + name.replace("_", "-")) for problem in problems)


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({"weights": "1,1,1,1"}, "try 0.25,0.25,0.25,0.25"),
        ({"mean": "127.5,127.5,127.5"}, "try 0.5,0.5,0.5"),
        ({"perclass": 3}, "Did you mean 'per_class'"),
        ({"store": "https://host/bucket"}, "local path or s3://"),
        ({"arch": "s3://bucket/net.py:build"}, "code never comes from a bucket"),
        ({"fail_on": "inversion=severe"}, "'high' or 'medium'"),
    ],
)
def test_a_mistake_comes_with_the_nearest_valid_form(given, hint):
    assert hint in parse(**given)[1][0]


def test_yaml_paths_are_relative_to_the_file_and_flags_win(tmp_path):
    (tmp_path / "net.py").touch()
    text = "arch: net.py:build\ndata: images\nper-class: 4\nseed: 1\nlabels: [no, 007]\nredact: yes\n"
    (tmp_path / "audit.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    options, problems = parse(config=tmp_path / "audit.yaml", seed="2")
    assert not problems and (options.per_class, options.seed, options.redact) == (4, 2, True)
    assert (options.arch, options.data) == (f"{tmp_path}/net.py:build", f"{tmp_path}/images")
    assert options.labels == ["no", "007"]


@pytest.mark.parametrize("name", ["store", "model", "data", "dask", "endpoint", "baseline", "labels"])
@pytest.mark.parametrize("value", ["s3://key:hunter2@bucket/x", "https://host/x?X-Amz-Signature=hunter2"])
def test_a_password_in_an_address_is_refused_and_not_repeated(name, value):
    (problem,) = parse(**{name: value})[1]
    assert "hunter2" not in problem


def test_a_gate_is_overall_or_by_section():
    assert parse(fail_on="High")[0].fail_on == {"overall": "high"}
    both = {"inversion": "high", "membership": "medium"}
    assert (
        parse(fail_on="inversion=high, membership=medium")[0].fail_on
        == parse(fail_on=both)[0].fail_on
        == both
    )


def test_a_model_that_is_listed_twice_is_refused(tmp_path):
    (tmp_path / "service.yaml").write_text("models:\n  a: {watch: one}\n  a: {watch: two}\n")
    with pytest.raises(InputError, match="'a' is given twice"):
        parse(config=tmp_path / "service.yaml")
