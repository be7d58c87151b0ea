"""Views of an audit, each made from its result alone."""

from leakgauge.reports.html import render_report

__all__ = ["render_report"]
