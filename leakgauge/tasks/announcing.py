"""The tag by which Prefect finds the runs of one model."""

from leakgauge.reports import wording


def model_tag(name: str) -> str:
    return f"model:{wording.printable(name)}"
