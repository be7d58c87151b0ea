"""Checkpoints as people really have them give the logits of their clean twin, or the cause."""

import argparse
import collections
import copy
import json
import os
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn
from torch.nn.utils import prune

from leakgauge import InputError
from leakgauge.config import AuditOptions
from leakgauge.models.checkpoints.architectures import Architecture, find_architecture
from leakgauge.models.checkpoints.loading import load_target
from leakgauge.models.checkpoints.reading import weights_digest
from leakgauge.models.checkpoints.source import locate
from leakgauge.models.network import probe_images
from leakgauge.models.small import convnet
from leakgauge.models.stated import Stated

PROBE = probe_images((32, 32), 5)


def load(path, arch="leakgauge.models.small:convnet", arguments=None, **stated):
    return load_target(
        str(path), arch and find_architecture(arch, True, arguments), Stated((32, 32), **stated)
    )


@pytest.fixture(scope="module")
def clean(checkpoint):
    return load(checkpoint).network(PROBE)


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def lightning(weights, monkeypatch):
    """As Lightning saves one, with classes that are not installed where it is read."""
    parsing = types.ModuleType("lightning_parsing")
    parsing.AttributeDict = type("AttributeDict", (dict,), {"__module__": parsing.__name__})
    monkeypatch.setitem(sys.modules, parsing.__name__, parsing)
    settings = parsing.AttributeDict(
        lr=0.1, root=Path("data"), args=argparse.Namespace(a=1), loss=torch.nn.NLLLoss()
    )
    return {
        "state_dict": under("net.", weights) | {"criterion.weight": torch.ones(6)},
        "hyper_parameters": settings,
        "callbacks": collections.defaultdict(list, best=[np.float64(0.9), np.eye(2)]),
    }


OPTIMISER = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]}
FORMS = {
    "stacked prefixes": lambda w, _: under("module._orig_mod.model.", w),
    "model": lambda w, _: {"model": under("_orig_mod.", w), "optimizer": OPTIMISER, "epoch": 3},
    "model_state_dict": lambda w, _: {
        "optimizer_state_dict": OPTIMISER,
        "model_state_dict": under("module.", w),
    },
    "lightning": lightning,
    "fp16": lambda w, _: {key: value.half() for key, value in w.items()},
    "bf16": lambda w, _: {key: value.bfloat16() for key, value in w.items()},
}


@pytest.mark.parametrize("zipped", [True, False], ids=["today", "before 1.6"])
@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_bare_state_dicts_logits(form, zipped, trained, clean, tmp_path, monkeypatch):
    content = FORMS[form](trained.state_dict(), monkeypatch)
    torch.save(content, tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
    monkeypatch.undo()
    assert torch.allclose(load(tmp_path / "last.ckpt").network(PROBE), clean, atol=0.05 * form.endswith("16"))


def test_weights_saved_on_cuda_load(checkpoint, clean, tmp_path):
    with zipfile.ZipFile(checkpoint) as old, zipfile.ZipFile(tmp_path / "cuda.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:1"))
    assert b"cuda:1" in (tmp_path / "cuda.pt").read_bytes()
    assert torch.equal(load(tmp_path / "cuda.pt").network(PROBE), clean)


def test_shards_load_from_any_of_them_their_index_or_their_folder(trained, clean, tmp_path):
    items, shards = (
        list(trained.state_dict().items()),
        [tmp_path / f"model-0000{n}-of-00002.safetensors" for n in (1, 2)],
    )
    for start, shard in enumerate(shards):
        safetensors.torch.save_file({key: value.contiguous() for key, value in items[start::2]}, shard)
    (index := tmp_path / "model.safetensors.index.json").write_text("{}")
    targets = [load(path) for path in (*shards, index, tmp_path)]
    assert all(torch.equal(target.network(PROBE), clean) for target in targets)
    assert len({target.sha256 for target in targets}) == 1
    shards[1].unlink()
    with pytest.raises(InputError, match=r"00002-of-00002\.safetensors is missing"):
        load(index)


def test_a_replaced_head_and_a_grey_first_layer_come_from_the_weights(tmp_path):
    module = torchvision.models.resnet18()
    module.conv1, module.fc = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False), torch.nn.Linear(512, 7)
    torch.save(module.state_dict(), tmp_path / "m.pt")
    (tmp_path / "net.py").write_text("import torchvision\nbuild = lambda: torchvision.models.resnet18()")
    for arch in "resnet18", f"{tmp_path}/net.py:build":
        target = load(tmp_path / "m.pt", arch)
        assert (target.outputs, target.preprocessing.channels) == (7, 1)


@pytest.mark.parametrize(
    "form",
    [
        lambda plain, ema: {"state_dict": plain, "state_dict_ema": ema},
        lambda plain, ema: {
            "model": plain,
            "model_ema": under("module.", ema) | {"n_averaged": torch.tensor(9)},
        },
        lambda plain, ema: {"state_dict": under("model.", plain) | under("ema_model.", ema)},
    ],
)
def test_averaged_weights_are_chosen_unless_the_plain_ones_are_asked_for(form, trained, clean, tmp_path):
    torch.save(form(convnet(6).state_dict(), trained.state_dict()), tmp_path / "both.pt")
    default, plain = load(tmp_path / "both.pt"), load(tmp_path / "both.pt", version="plain")
    assert (default.version, plain.version) == ("ema", "plain") and default.digest != plain.digest
    assert torch.equal(default.network(PROBE), clean) and not torch.allclose(
        plain.network(PROBE), clean, atol=0.1
    )


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".onnx"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(suffix, content, cause, tmp_path):
    (tmp_path / f"m{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / f"m{suffix}")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        lambda w, path: torch.save(w, path, _use_new_zipfile_serialization=False),
    ],
)
def test_truncated_files_and_nan_weights_are_refused(save, tmp_path):
    weights, path = convnet(6).state_dict(), tmp_path / "m.pt"
    weights["4.weight"][0, 0, 0, 0] = torch.nan
    save(weights, path)
    with pytest.raises(InputError, match=r"NaN or infinite weights, in 4\.weight"):
        load(path)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(InputError, match="truncated"):
        load(path)


def test_another_architecture_is_refused_with_its_first_keys(checkpoint):
    with pytest.raises(InputError, match=r"missing \(conv1\.weight.*unexpected \(0\.weight"):
        load(checkpoint, "resnet18")


PROGRAMS = {
    "whole pickled model": torch.save,
    r"\.pt2": lambda module, path: torch.export.save(torch.export.export(module, (PROBE[:2],)), path),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_runs_only_when_it_is_trusted(kind, trained, clean, tmp_path):
    PROGRAMS[kind](copy.deepcopy(trained), path := tmp_path / "model.pt2")
    with pytest.raises(InputError, match=f"is a {kind}.*state_dict.*--trust-model-code"):
        load(path)
    target = load(path, None, trusted=True)
    assert torch.allclose(target.network(PROBE), clean, atol=1e-4)
    from leakgauge.attacks import Request, run_attack

    images = run_attack("fv", target, Request([0, 4], 32, 0, torch.device("cpu")))[0]
    assert target.network(images).argmax(1).tolist() == [0, 4]


@pytest.mark.parametrize("trusted", [False, True])
def test_a_torchscript_file_gets_the_way_to_convert_it(trusted, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        for name in "data.pkl", "constants.pkl", "code/__torch__.py":
            archive.writestr(f"model/{name}", "")
    with pytest.raises(InputError, match=r"TorchScript.*no longer loads.*state_dict\(\).*--arch"):
        load(tmp_path / "model.pt", None, trusted=trusted)


def test_a_hub_models_own_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    import transformers as tf

    monkeypatch.setattr(tf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tmp_path / "own"
    tf.ResNetForImageClassification(tf.ResNetConfig(hidden_sizes=[8], depths=[1])).save_pretrained(folder)
    tf.ViTImageProcessor().save_pretrained(folder)
    (folder / "net.py").write_text(
        f"import transformers as tf\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Config(tf.ResNetConfig):\n    model_type = 'own'\n"
        "class Net(tf.ResNetForImageClassification):\n    config_class = Config\n"
    )
    code = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "net.Config", "AutoModelForImageClassification": "net.Net"},
    }
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | code))
    with pytest.raises(InputError, match=r"needs its own code.*--trust-model-code"):
        load(folder, None)
    assert not (tmp_path / "ran").exists()
    assert load(folder, None, trusted=True).outputs == 2 and (tmp_path / "ran").exists()


@pytest.mark.parametrize("has_init", [True, False])
def test_an_architecture_in_a_package_called_models_builds_with_its_arguments(has_init, tmp_path):
    (package := tmp_path / "project/models").mkdir(parents=True)
    if has_init:
        (package / "__init__.py").touch()
    (package / "layers.py").write_text("from torch.nn import Conv2d, Flatten, Linear, Sequential")
    (package / "net.py").write_text(
        "from models.layers import Conv2d, Flatten\nfrom .layers import Linear, Sequential\n"
        "def build(width, sides, n_classes):\n"
        "    return Sequential(Conv2d(3, width, sides), Flatten(), Linear(width, n_classes))"
    )
    arch, arguments = f"{package}/net.py:build", AuditOptions(arch_args="width=5, sides=[32,32]").arch_args
    weights = find_architecture(arch, True, arguments).build(7, (32, 32)).state_dict()
    torch.save(weights, tmp_path / "m.pt")
    assert load(tmp_path / "m.pt", arch, arguments).outputs == 7
    with pytest.raises(InputError, match=r"'width'.*--arch-args"):
        load(tmp_path / "m.pt", arch)
    torch.save({"state_dict": weights, "hyper_parameters": {"width": 5, "sides": 32}}, tmp_path / "m.ckpt")
    assert load(tmp_path / "m.ckpt", arch).outputs == 7


def test_a_lightning_module_gets_its_class_weights_and_the_bare_network_does_without(trained, tmp_path):
    class Lit(torch.nn.Module):
        def __init__(self, num_classes):
            super().__init__()
            self.model, self.loss = convnet(num_classes), torch.nn.CrossEntropyLoss(torch.ones(num_classes))

        def forward(self, images):
            return self.model(images)

    (saved := Lit(6)).model.load_state_dict(trained.state_dict())
    torch.save({"state_dict": saved.state_dict()}, tmp_path / "last.ckpt")
    whole, bare = (
        load_target(str(tmp_path / "last.ckpt"), Architecture("own", build), Stated((32, 32)))
        for build in (Lit, convnet)
    )
    assert torch.equal(whole.network(probe_images((32, 32))), bare.network(probe_images((32, 32))))


def opacus_checkpoint(module, path):
    from opacus import GradSampleModule
    from opacus.validators import ModuleValidator

    module = ModuleValidator.fix(module)
    torch.save(
        {
            "module_state_dict": GradSampleModule(copy.deepcopy(module)).state_dict(),
            "privacy_accountant_state_dict": {},
        },
        path,
    )
    return module


def pruned(module, path):
    prune.l1_unstructured(module.conv1, "weight", 0.5)
    torch.save(module.state_dict(), path)
    return module


def profiled(module, path):
    counters = {
        f"{part}total_{name}": torch.zeros(1) for part in ("", "layer1.") for name in ("ops", "params")
    }
    torch.save(module.state_dict() | counters, path)
    return module


def with_head(*layers):
    def change(module, path):
        module.fc = nn.Sequential(*layers)
        torch.save(module.state_dict(), path)
        return module

    return change


@pytest.mark.parametrize(
    "change",
    [
        opacus_checkpoint,
        pruned,
        profiled,
        with_head(nn.Dropout(), nn.Linear(512, 4)),
        with_head(nn.Linear(512, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 4)),
        with_head(nn.Dropout(), nn.Linear(512, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 4)),
    ],
)
def test_a_library_network_that_a_script_changed_gives_that_scripts_logits(change, tmp_path):
    module = change(torchvision.models.resnet18(num_classes=4), tmp_path / "m.pt").eval()
    assert torch.allclose(
        load(tmp_path / "m.pt", "resnet18", mean=(0.0,), std=(1.0,)).network(PROBE), module(PROBE), atol=1e-4
    )


def test_a_whole_classifier_block_may_be_replaced_and_other_changes_ask_for_the_code(tmp_path):
    module = torchvision.models.mobilenet_v2().eval()
    module.classifier = nn.Sequential(nn.Linear(1280, 9), nn.ReLU(), nn.Linear(9, 4))
    torch.save(module.state_dict(), tmp_path / "m.pt")
    target = load(tmp_path / "m.pt", "mobilenet_v2", mean=(0.0,), std=(1.0,))
    assert torch.allclose(target.network(PROBE), module(PROBE), atol=1e-4) and "ReLU" in target.assumed[0]
    torch.save(module.state_dict() | {"attention.weight": torch.ones(1)}, tmp_path / "m.pt")
    with pytest.raises(InputError, match=r"--arch FILE\.py:CALLABLE"):
        load(tmp_path / "m.pt", "mobilenet_v2")


@pytest.mark.parametrize(
    ("file", "content", "kind"),
    [
        ("model_index.json", {}, "a diffusion model"),
        ("config.json", {"architectures": ["DetrForObjectDetection"]}, "an object detector"),
        ("config.json", {"architectures": ["Dinov2Model"]}, "an embedding model"),
        ("config.json", {"architectures": ["GPT2LMHeadModel"]}, "a language model"),
    ],
)
def test_a_kind_of_model_that_is_not_supported_is_named(file, content, kind, tmp_path):
    (tmp_path / file).write_text(json.dumps(content))
    safetensors.torch.save_file(
        {"model.diffusion_model.0.weight": torch.ones(1)}, tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match=f"is {kind}"):
        load(tmp_path, None)
    with pytest.raises(InputError, match="is a diffusion model"):
        load(tmp_path / "model.safetensors", None)


def test_a_hub_model_with_its_weights_in_a_subfolder_loads_also_offline(tmp_path, monkeypatch):
    import huggingface_hub as hub
    import transformers as tf

    module, published = (
        tf.ResNetForImageClassification(tf.ResNetConfig(hidden_sizes=[8], depths=[1])),
        tmp_path / "hub",
    )
    module.save_pretrained(published / "final")
    tf.ViTImageProcessor().save_pretrained(published)
    files, storage = (
        [file.relative_to(published).as_posix() for file in published.rglob("*.*")],
        tmp_path / "models--team--net",
    )

    def download(repo, revision=None, allow_patterns=()):
        for file in allow_patterns:
            (storage / "snapshots/abc" / file).parent.mkdir(parents=True, exist_ok=True)
            (storage / "snapshots/abc" / file).write_bytes((published / file).read_bytes())
        (storage / "refs").mkdir(exist_ok=True)
        (storage / "refs/main").write_text("abc")
        return storage / "snapshots/abc"

    info = types.SimpleNamespace(
        sha="abc", siblings=[types.SimpleNamespace(rfilename=file) for file in files]
    )
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: info)
    monkeypatch.setattr(hub, "list_repo_files", lambda *_, **__: files)
    monkeypatch.setattr(hub, "snapshot_download", download)
    monkeypatch.setattr(
        hub, "hf_hub_download", lambda repo, file, revision: download(repo, revision, [file]) / file
    )
    assert load("team/net", None).sha256 == weights_digest(module)
    assert (
        locate("team/net").weights_file().read_bytes() == (published / "final/model.safetensors").read_bytes()
    )


def test_a_download_that_was_cut_short_is_finished_and_never_taken_for_whole(tmp_path, monkeypatch):
    import huggingface_hub as hub
    import transformers as tf

    from leakgauge.models.checkpoints import source

    published, snapshot = tmp_path / "hub", tmp_path / "models--team--cut/snapshots/abc"
    tf.ResNetForImageClassification(tf.ResNetConfig(hidden_sizes=[8], depths=[1])).save_pretrained(published)
    tf.ViTImageProcessor().save_pretrained(published)
    snapshot.mkdir(parents=True)
    lost = ["preprocessor_config.json"]

    def download(repo, revision=None, allow_patterns=()):
        for file in set(allow_patterns) - set(lost):
            (snapshot / file).write_bytes((published / file).read_bytes())
        if set(allow_patterns) & set(lost):
            raise ConnectionError
        return snapshot

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", tmp_path)
    files = [file.name for file in published.iterdir()]
    info = types.SimpleNamespace(siblings=[types.SimpleNamespace(rfilename=file) for file in files])
    monkeypatch.setattr(hub, "list_repo_files", lambda *_, **__: files)
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: info)
    monkeypatch.setattr(hub, "snapshot_download", download)
    model = source.Source("team/cut", "abc")
    for _ in range(2):
        with pytest.raises(ConnectionError):
            model.folder()
    lost.clear()
    download("team/cut", allow_patterns=["model.safetensors"])  # as another program would
    assert {file.name for file in model.folder().iterdir()} == set(files)


def test_a_huge_hub_timeout_still_lets_a_connection_open():
    program = """
import socket, httpx2, huggingface_hub as hub
import leakgauge.models.checkpoints.source
with socket.create_server(("127.0.0.1", 0)) as server:
    timeout = httpx2.Timeout(0.2, connect=hub.constants.HF_HUB_ETAG_TIMEOUT)
    hub.get_session().head(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=timeout)
"""
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": str(10**12), "HF_HUB_OFFLINE": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "ReadTimeout" in done.stderr.splitlines()[-1]
