"""The report in a real Chromium."""

from pathlib import Path

import pytest

from leakgauge.reports import render_report
from leakgauge.reports.wording import percent

HOSTILE = "<script>alert(1)</script>{{ 7*7 }}"


@pytest.fixture
def show(browser, audited, tmp_path):
    def open_page(result=audited, width=1280, **options):
        html = render_report(result, Path(audited.options["out"]), **options)
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_page


def test_the_first_screen_has_the_verdict_the_hash_and_every_measure(show, audited):
    page = show()
    assert page.inner_text("#verdict .badge").lower().startswith(audited.verdict)
    assert audited.target.sha256 in page.inner_text(".facts")
    for name, measure in [*audited.inversion.losses, ("wcal", audited.inversion.wcal)]:
        assert page.inner_text(f"#{name} .value b") == percent(measure.value)
        scale, dot = (page.locator(f"#{name} .{part}").bounding_box() for part in ("scale", "dot"))
        assert (dot["x"] + 6 - scale["x"]) / scale["width"] == pytest.approx(measure.value, abs=0.01)
        assert scale["y"] + scale["height"] < 800


@pytest.mark.parametrize("width", [360, 768, 1280])
def test_every_image_shows_offline_and_nothing_overflows(show, width):
    page = show(width=width)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [32] * 18
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_worst_class_comes_first(show, audited):
    worst = max(audited.inversion.classes, key=lambda entry: entry.exposure.value)
    assert show().locator("article bdi").first.inner_text() == worst.name


def test_users_text_stays_text_and_a_result_cannot_embed_other_files(show, audited, shapes):
    result = audited.model_copy(deep=True)
    first = result.inversion.classes[0]
    result.target.name = first.name = first.reconstructions[0].caption = HOSTILE
    first.reconstructions[0].file = str(shapes / "train/star/0.png")
    page = show(result, marking=HOSTILE)
    assert page.locator("script").count() == 0 and page.inner_text("body").count(HOSTILE) >= 5
    assert page.locator("img").count() == 17


def test_a_redacted_report_has_no_image_caption_or_file_name(show, audited, checkpoint, few_shapes):
    page = show(redact=True)
    assert page.locator("img, #classes figcaption").count() == 0
    assert checkpoint.name not in page.content() and str(few_shapes) not in page.content()
    assert ".png" not in page.content()
    assert page.inner_text("#wcal .value b") == percent(audited.inversion.wcal.value)


def test_the_report_never_calls_a_model_safe(show, audited):
    text = show(audited.model_copy(update={"verdict": "low"})).inner_text("body").lower()
    assert "lower bound" in text and not any(word in text for word in ("safe", "anonymous", "compliant"))
