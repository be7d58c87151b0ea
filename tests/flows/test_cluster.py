"""A real Dask scheduler and two worker processes."""

import io
import pickle
import shutil

import pytest
import yaml
from distributed import Client
from prefect import settings

import leakgauge
from leakgauge.flows import deployments
from leakgauge.flows.cluster import _Packer
from leakgauge.models.checkpoints.source import locate
from leakgauge.service.connection import find_server
from leakgauge.store import open_place, open_store
from leakgauge.store.checkpoints import keep
from leakgauge.store.history import past_audits

from servers import BIN, Command, free_port


@pytest.fixture(scope="module")
def dask(minio, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("dask"), free_port()
    local, address = ("--host", "127.0.0.1", "--no-dashboard"), f"tcp://127.0.0.1:{port}"
    listening = "--dashboard-address", "127.0.0.1:0"
    with (
        Command(folder / "scheduler.log", BIN / "dask", "scheduler", *local, *listening, "--port", port),
        Command(
            folder / "workers.log",
            BIN / "dask",
            "worker",
            address,
            *local,
            *listening,
            "--nworkers=2",
            "--nthreads=1",
        ),
        Client(address, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        yield client


def judges_loaded(dask):
    def on_worker():
        from leakgauge.flows.cluster import _LOADED

        return {kind.__name__: id(model) for kept in _LOADED.values() for (kind, _), model in kept.items()}

    return dask.run(on_worker)


def test_two_workers_give_the_result_of_one_process_and_keep_their_judges(
    dask, quick, shapes, minio, tmp_path
):
    # The workers can import neither this architecture file nor, in general, see the images.
    (tmp_path / "net.py").write_text(
        "from torch import nn\nfrom leakgauge.models.small import convnet\n"
        "class Net(nn.Sequential):\n    def __init__(self):\n        super().__init__(*convnet(6))\n"
    )
    data = tmp_path / "data"
    for split in "train", "test":
        for file in (shapes / split).glob("*/[0-5].png"):
            (data / split / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, data / split / file.parent.name)
    given = quick | {"arch": f"{tmp_path}/net.py:Net", "data": data, "trials": 4, "out": tmp_path / "out"}
    spread = leakgauge.audit(**given, dask=dask.scheduler.address, store=minio.new_prefix())
    loaded = judges_loaded(dask)
    assert all({"Captioner", "ZeroShot"} <= judges.keys() for judges in loaded.values())
    assert spread.sections() == leakgauge.audit(**given, store=tmp_path / "store").sections()
    leakgauge.audit(**quick, seed=1, dask=dask.scheduler.address, out=tmp_path / "out")
    after = judges_loaded(dask)
    assert all(judges.items() <= after[worker].items() for worker, judges in loaded.items())


def test_a_nightly_run_spreads_its_models(dask, quick, tmp_path, monkeypatch):
    models = {f"seed {seed}": {"seed": seed} for seed in (5, 6, 7)}
    config = quick | {"dask": dask.scheduler.address, "store": "store", "out": "out", "models": models}
    (tmp_path / "team.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("LEAKGAUGE_CONFIG", str(tmp_path / "team.yaml"))
    monkeypatch.chdir(tmp_path)
    with settings.temporary_settings({settings.PREFECT_API_URL: find_server().wait()}):
        assert deployments.nightly(return_state=True).is_completed()
    (spread,) = past_audits(open_place(str(tmp_path / "store")), "seed 6")
    assert spread.inversion == leakgauge.audit(**quick, seed=6, out=tmp_path).inversion


def test_a_model_folder_that_a_worker_cannot_see_reaches_it_through_the_store(tiny_judges, tmp_path):
    folder, store = (
        shutil.copytree(tiny_judges["zero_shot"], tmp_path / "judge"),
        open_store(str(tmp_path / "store")),
    )
    source = locate(str(folder))
    _Packer(parcel := io.BytesIO(), store, lambda path: keep(store.place, path)).dump(source)
    shutil.rmtree(folder)
    arrived = pickle.loads(parcel.getvalue())
    assert arrived == source and locate(str(arrived.folder())).revision == source.revision
