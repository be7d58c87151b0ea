"""Vision-language models as targets: with their weights, or behind an endpoint."""

MAX_TOKENS = 32  # in a description
