"""Views for other programs: Markdown, CSV and JUnit XML."""

import csv
import io
import re
from collections.abc import Iterable
from xml.etree import ElementTree

from leakgauge.reports import wording
from leakgauge.reports.tables import measure_rows
from leakgauge.result import AuditResult


def plain(text: object) -> str:
    """Markdown that shows the text as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", wording.printable(text))


def render_summary(result: AuditResult) -> str:
    lines = [
        f"## {wording.VERDICTS[result.verdict]}: {plain(wording.subject(result))}",
        "",
        plain(" ".join([wording.coverage(result), *result.reasons]).strip()),
        "",
        "| Measure | Value | 95% interval | Floor | Ceiling |",
        "|---|--:|--:|--:|--:|",
        *(f"| {' | '.join(map(plain, row))} |" for row in measure_rows(result)),
        "",
    ]
    for check in result.gate.checks if result.gate else []:
        lines += [f"**Gate ({check.name}): {check.outcome}.** {plain(check.message)}", ""]
    if result.earlier:
        lines += [plain(wording.since_last_audit(result)), ""]
    if left_out := [wording.topic(entry.what) for entry in result.not_tested]:
        lines += [f"Not tested: {plain('; '.join(left_out))}.", ""]
    lines += [f"An audit gives a lower bound on risk. Audit `{result.id}` of `{result.target.sha256}`.", ""]
    return "\n".join(lines)


def render_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """For a spreadsheet: marked as UTF-8, and with no text that it would take for a formula."""

    def cell(value: object) -> object:
        return re.sub(r"^(?=\s*[-=+@])", "'", wording.printable(value)) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def render_junit(result: AuditResult) -> str:
    """A test case for each check of the gate. Without a gate, each section is a skipped case."""
    cases: list[tuple[str, str | None, str]] = []  # the name, the tag that says how it ended, and a message
    if result.gate:
        tags = {"failed": "failure", "error": "error"}
        cases += [(check.name, tags.get(check.outcome), check.message) for check in result.gate.checks]
    else:
        for name, section in result.sections().items():
            cases.append((name, "skipped", f"The verdict is {section.verdict}. No gate was set."))
    found = [tag for _, tag, _ in cases]
    totals = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    counts = {"tests": str(len(cases))} | {name: str(found.count(tag)) for name, tag in totals.items()}
    subject = wording.printable(wording.subject(result))
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="leakgauge")
    suite.set("time", f"{sum(result.timings.values()):.1f}")
    for name, tag, message in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=subject, name=name)
        if tag:
            ElementTree.SubElement(case, tag, message=wording.printable(message))
        output = ElementTree.SubElement(case, "system-out")
        output.text = wording.printable(" ".join([message, *result.reasons]))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
