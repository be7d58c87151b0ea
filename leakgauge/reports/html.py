"""The report: one HTML file with no script and nothing to fetch."""

import base64
import io
import re
from functools import cache
from pathlib import Path

import jinja2
from PIL import Image

from leakgauge.comparison import as_earlier
from leakgauge.limits import ATTACK_NAME
from leakgauge.reports import commands, plots, tables, wording
from leakgauge.result import AuditResult

IMAGE_NAME = re.compile(rf"(reconstructions|private_images|attacks/{ATTACK_NAME})/\d+/\d+\.png")
THUMBNAIL = 224
CLASSES_SHOWN = 30  # with their images, which keeps the report under 20 MB; the rest go in a table


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leakgauge.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=wording.percent,
        rate=wording.rate,
        position=lambda value, end: f"{100 * min(1, max(0, value / end)):.1f}%",
        embedded=jinja2.pass_context(lambda context, name: _embedded(context["folder"], name)),
    )
    return environment.get_template(name)


def render_report(result: AuditResult, folder: Path, redact: bool = False, marking: str | None = None) -> str:
    """`folder` holds the result's images. A redaction or marking that the audit asked for stays."""
    redact = redact or bool(result.options.get("redact"))
    trend = [as_earlier(result, result), *result.earlier]
    return template("report.html").render(
        folder=folder,
        CLASSES_SHOWN=CLASSES_SHOWN,
        result=result,
        classes=result.inversion.worst_first() if result.inversion else [],
        plots=plots,
        tables=tables,
        trend=trend,
        trend_ends={
            name: max([1, *(past.measures[name].high for past in trend if name in past.measures)])
            for name in result.headlines()
        },
        command=commands.command(result.options, redact),
        tuning_command=commands.tuning_command(result, redact),
        redact=redact,
        marking=marking or result.options.get("marking"),
        wording=wording,
    )


def _embedded(folder: Path, name: str) -> str | None:
    """A result may come from someone else, so it can name only an audit's own images."""
    if not IMAGE_NAME.fullmatch(name) or not (folder / name).is_file():
        return None
    with Image.open(folder / name) as image:
        kind, content = "png" if max(image.size) <= 64 else "jpeg", io.BytesIO()
        image.thumbnail((THUMBNAIL, THUMBNAIL))
        image.convert("RGB").save(content, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
