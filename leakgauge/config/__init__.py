"""Options: what they are, and how they are read."""

from leakgauge.config.fields import flag
from leakgauge.config.options import (
    CODE_OPTIONS,
    DELIVERY,
    FILE_OR_NAME,
    PATH_OPTIONS,
    AuditOptions,
    CommonOptions,
    ServeOptions,
    TrainOptions,
)
from leakgauge.config.reading import parse_options

__all__ = [
    "CODE_OPTIONS",
    "DELIVERY",
    "FILE_OR_NAME",
    "PATH_OPTIONS",
    "AuditOptions",
    "CommonOptions",
    "ServeOptions",
    "TrainOptions",
    "flag",
    "parse_options",
]
