import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import leakgauge  # isort: skip (it sets what torch reads on import)
import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright

from leakgauge.attacks import ATTACKS
from leakgauge.attacks.membership import FAMILIES
from leakgauge.collector import collect_less
from leakgauge.data.folders import read_dataset
from leakgauge.data.shapes import draw_dataset
from leakgauge.models.network import Network
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.small import convnet
from leakgauge.models.target import make_target
from leakgauge.models.training.loop import Recipe, fit

import servers
import tiny

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

CPU = torch.device("cpu")
SLOW = r"flows/|test_(judges|docs|attacks)\.py"
SMALL = Preprocessing((32, 32))


def pytest_configure(config):
    """Keep the tests out of the user's own Prefect history, store and buckets."""
    collect_less()
    home = Path(tempfile.mkdtemp(prefix="leakgauge-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "LEAKGAUGE_CONFIG"))]:
        del os.environ[name]
    os.environ.update(
        PREFECT_HOME=str(home / "prefect"),
        LEAKGAUGE_STORE=str(home / "store"),
        LEAKGAUGE_CACHE=str(home / "cache"),
        XDG_DATA_HOME=str(home / "data"),
    )
    if workers := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
        torch.set_num_threads(threads := max(1, torch.get_num_threads() // workers))
        os.environ["OMP_NUM_THREADS"] = str(threads)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture run in one process. Slow ones go first, so that both end together."""
    items.sort(key=lambda item: not ("audited" in item.fixturenames or re.search(SLOW, item.nodeid)))
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(
                "audited" if "audited" in item.fixturenames else item.nodeid.partition(":")[0]
            )
        )


@pytest.fixture(autouse=True)
def forget_registered_attacks():
    with mock.patch.dict(ATTACKS), mock.patch.dict(FAMILIES):
        yield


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
def few_shapes(shapes, tmp_path_factory):
    """A tenth of the training images, for audits: each one costs a pass through the evaluation model."""
    folder = tmp_path_factory.mktemp("few")
    for file in [*shapes.glob("train/*/?.png"), *shapes.glob("train/*/1?.png"), *shapes.glob("test/*/*.png")]:
        (copy := folder / file.relative_to(shapes)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return folder


@pytest.fixture(scope="session")
def trained(shapes):
    """A module that knows the shapes. Tests must not change it."""
    torch.manual_seed(0)
    module, images = convnet(6), read_dataset(shapes).train
    fit(Network(module, SMALL), images, images.labels, Recipe(20, 2e-3), CPU)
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
def options(checkpoint, few_shapes):
    return {"model": checkpoint, "arch": "leakgauge.models.small:convnet", "data": few_shapes, "per_class": 3}


@pytest.fixture(scope="session")
def audited(options, tmp_path_factory):
    """A whole audit with the real judges. Later audits reuse its steps."""
    return leakgauge.audit(**options, out=tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="session")
def tiny_judges(tmp_path_factory):
    torch.manual_seed(0)
    families = {"captioner": tiny.blip, "zero_shot": tiny.clip}
    return {
        role: tiny.saved(make(), tmp_path_factory.mktemp(role)).address for role, make in families.items()
    }


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    torch.manual_seed(0)
    encoder = tiny.saved(tiny.dinov2(), tmp_path_factory.mktemp("encoder")).address
    return {"evaluator_weights": encoder, "blind_encoder": encoder}


@pytest.fixture(scope="session")
def quick(checkpoint, tiny_judges, tiny_encoders):
    """Options for tests of all that surrounds an audit: a short attack, and tiny random judges."""
    target = {"model": str(checkpoint), "arch": "leakgauge.models.small:convnet", "size": 32}
    return (
        target
        | tiny_judges
        | tiny_encoders
        | {"labels": "circle,cross,heart,square,star,triangle", "per_class": 2, "steps": 4}
    )


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    program = shutil.which("minio", path=f"{Path(__file__).parents[1] / '.tools/bin'}:{os.environ['PATH']}")
    if not program:
        reason = (
            "There is no MinIO server. `make test` fetches one where micromamba, mamba or conda is installed"
        )
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    server = servers.MinIO(program, tmp_path_factory.mktemp("minio"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server
    server.stop()


@pytest.fixture(params=["folder", "bucket"])
def address(request, tmp_path):
    """An empty place of each kind."""
    if request.param == "bucket":
        return request.getfixturevalue("minio").new_prefix()
    (tmp_path / "place").mkdir()
    return str(tmp_path / "place")
