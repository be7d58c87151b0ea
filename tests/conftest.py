import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import leakgauge
from leakgauge.data.folders import read_dataset
from leakgauge.data.shapes import draw_dataset
from leakgauge.models.small import convnet
from leakgauge.models.target import Network, Preprocessing, make_target
from leakgauge.models.training import Recipe, fit

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

CPU = torch.device("cpu")
SMALL = Preprocessing((32, 32))


def pytest_configure(config):
    """Keep the tests out of the user's own Prefect history and store."""
    home = Path(tempfile.mkdtemp(prefix="leakgauge-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ.pop("PREFECT_API_URL", None)
    os.environ.update(PREFECT_HOME=str(home / "prefect"), LEAKGAUGE_STORE=str(home / "store"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LEAKGAUGE_TEST_DATA"):
        pytest.skip("LEAKGAUGE_TEST_DATA does not name a folder of real images and checkpoints")
    return Path(os.environ["LEAKGAUGE_TEST_DATA"])


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    draw_dataset(folder, train=200, test=12)
    return folder


@pytest.fixture(scope="session")
def trained(shapes):
    """A module that knows the shapes. Tests must not change it."""
    torch.manual_seed(0)
    module, images = convnet(6), read_dataset(shapes).train
    fit(Network(module, SMALL), images, images.labels, SMALL.size, Recipe(20, 2e-3), CPU)
    return module


@pytest.fixture(scope="session")
def target_of():
    def make(module, preprocessing=SMALL):
        return make_target(module, preprocessing, name="test", sha256="", arch="test")

    return make


@pytest.fixture(scope="session")
def checkpoint(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shapes.pt"
    torch.save(trained.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def options(checkpoint, shapes):
    return {"model": checkpoint, "arch": "leakgauge.models.small:convnet", "data": shapes, "per_class": 3}


@pytest.fixture(scope="session")
def audited(options, tmp_path_factory):
    """A whole audit with the real judges. Later audits reuse its steps."""
    return leakgauge.audit(**options, out=tmp_path_factory.mktemp("audit"))
