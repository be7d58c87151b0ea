"""Gives images their features in a pretrained encoder. Both sections use them."""

from collections.abc import Sequence

import numpy as np

from leakgauge.data.images import Pictures
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.judges.evaluation import Backbone
from leakgauge.stats.arrays import Floats
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.step import Run, step

FEATURES_IN_A_TASK = 256


@step("embed_for_evaluation", version=1)
def embed(run: Run, backbone: Source, pictures: Pictures) -> Payload:
    return {"values": run.load(Backbone, backbone).features(pictures)}


def stack(artifacts: Sequence[Artifact]) -> Floats:
    return np.concatenate([artifact.load()["values"] for artifact in artifacts])


def image_features(run: Run, encoder: Source, batches: Sequence[Pictures]) -> Floats:
    return stack(embed.map(run, [(encoder, batch) for batch in batches]))
