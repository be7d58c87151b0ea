"""Vision-language models as targets: with their weights, or behind an endpoint."""
