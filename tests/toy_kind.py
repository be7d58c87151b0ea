"""A whole kind of model, outside the package: a search index that stores small copies of its images."""

from dataclasses import dataclass

import numpy as np

from leakgauge.config.kinds import MemberFolderOptions
from leakgauge.digests import file_digest
from leakgauge.kinds.contract import Kind, Plan, Ready
from leakgauge.planning.judges import locate_judges
from leakgauge.result import DataRecord
from leakgauge.sections.membership.cohort import Scored
from leakgauge.sections.membership.folders import read_cohort
from leakgauge.tasks.membership.section import MembershipSection


def small_copy(image):
    return np.asarray(image.resize((8, 8)), float).ravel()


@dataclass(frozen=True)
class Index:
    name: str
    sha256: str
    stored: np.ndarray
    access = "weights"


@dataclass(frozen=True)
class IndexPlan(Plan):
    membership: MembershipSection
    data: DataRecord

    def sections(self):
        return {"membership": self.membership}

    def make_ready(self, run):
        return Ready(self.target, {"kind": "index", "arch": "index"}, self.data)


def plan_index(inputs, problems):
    options, file = inputs.options, inputs.checkpoint
    judges = locate_judges(options, ["blind_encoder"], problems)
    cohort, data = read_cohort(options, problems)

    def score(run, index):
        images = [batch[row] for batch in cohort.batches(100) for row in range(len(batch))]
        distances = [np.linalg.norm(index.stored - small_copy(image), axis=1).min() for image in images]
        return Scored({"nearest": -np.array(distances)})

    index = Index(file.name, file_digest(file), np.load(file))
    return IndexPlan(inputs, index, MembershipSection(options, judges, cohort, score), data)


def is_index(inputs):
    return bool(inputs.checkpoint) and inputs.checkpoint.suffix == ".npy"


INDEX = Kind("a search index", is_index, plan_index, (MemberFolderOptions,))
