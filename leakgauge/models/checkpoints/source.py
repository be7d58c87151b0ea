"""Where a pretrained model's files come from: a local folder, or the Hugging Face hub."""

import json
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

import huggingface_hub as hub
import torch
from huggingface_hub import constants

from leakgauge.addresses import cache_folder
from leakgauge.digests import digest_of, file_digest, files_digest
from leakgauge.errors import InputError, first_few, first_line, unsupported_kind
from leakgauge.models.checkpoints.files import (
    ADAPTER_CONFIG,
    MODEL_CONFIG,
    SETTINGS_FILES,
    WEIGHTS,
    is_old_format,
    makes_a_model,
    matching,
    shards_of,
)
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.private_files import make_private
from leakgauge.progress import console

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?")
CODE = "*.py"
DIFFUSERS_INDEX = "model_index.json"
REVISION_FILE = "REVISION"
# A huge $HF_HUB_ETAG_TIMEOUT, set to mean "never", overflows the hub client's wait for a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
HUB_SECONDS = 8
_hub_silent_until = 0.0  # after the hub has not answered, the next judge does not wait for it again


@dataclass(frozen=True)
class Source:
    name: str
    revision: str  # the hub's commit, or a hash of a folder's files
    local: Path | None = field(default=None, compare=False)  # a folder that the user named
    config_name: str = field(default=MODEL_CONFIG, compare=False)
    trusted: bool = False  # whether its own code may run
    subfolder: str = field(default="", compare=False)  # of the hub's repository, where the weights lie

    @property
    def address(self) -> str:
        """What `locate` takes to find it again."""
        return str(self.local.resolve()) if self.local else self.name

    @property
    def is_adapter(self) -> bool:
        return self.config_name == ADAPTER_CONFIG

    @property
    def digest(self) -> str:
        return self.revision

    def folder(self) -> Path:
        """The model's files, downloaded when they are not here yet."""
        if self.local:
            return self.local
        cached = None if self.trusted else _cached(self.name, self.revision)  # a copy may lack the code
        if cached:
            return _completed(self.name, self.revision, cached)
        return _download(self.name, self.revision, self.trusted)

    def weights_file(self) -> Path:
        return next(file for pattern in WEIGHTS for file in self.folder().glob(pattern))

    def sha256(self) -> str:
        """The hash of the file of weights, or of its shards' hashes."""
        return files_digest(shards_of(self.weights_file()))

    def config(self) -> dict[str, Any]:
        """The model's settings, read without downloading the weights."""
        folder = self.folder() if self.subfolder else self.local or _cached(self.name, self.revision)
        name = self.config_name
        path = folder / name if folder else hub.hf_hub_download(self.name, name, revision=self.revision)
        try:
            return dict(json.loads(Path(path).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name} has a {name} that is not a JSON object: {error}") from error

    def load(self, kind: Any, **options: Any) -> Any:
        """`kind.from_pretrained`, which runs the model's own code only where it is trusted."""
        from transformers import CONFIG_MAPPING
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        folder, config = self.folder(), self.config()
        if "auto_map" in config and not self.trusted and config.get("model_type") not in CONFIG_MAPPING:
            raise InputError(
                f"{self.name} needs its own code to run. Export it to ONNX, or pass its weights file with "
                "--arch. If you trust the source of a classifier, pass --trust-model-code."
            )
        options |= {"trust_remote_code": self.trusted, "local_files_only": True}
        try:
            return kind.from_pretrained(folder, **options)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{self.name} does not load as {kind.__name__}: {first_line(error)}") from error

    def load_weights(self, kind: Any, supplied: Collection[str] = (), **options: Any) -> Any:
        """Loads the model in evaluation mode. Transformers would fill missing weights at random, so they
        are refused here, except those that are `supplied` later."""
        with self._readable_by_transformers() as source:
            model, report = source.load(kind, weights_only=True, output_loading_info=True, **options)
        if missing := sorted(set(report["missing_keys"]) - set(supplied)):
            needing = type(model).__name__
            raise InputError(f"{self.name} lacks weights that {needing} needs, such as {missing[0]}.")
        return model.eval()

    @contextmanager
    def _readable_by_transformers(self) -> Iterator[Source]:
        """Transformers cannot read weights from before PyTorch 1.6 safely, so it gets a converted copy."""
        if not is_old_format(self.weights_file()):
            yield self
            return
        with tempfile.TemporaryDirectory() as name:
            torch.save(read_checkpoint(self.weights_file()).weights, Path(name, "pytorch_model.bin"))
            for file in matching(_names(self.folder()), [*SETTINGS_FILES, CODE]):
                if not file.endswith(".index.json"):
                    shutil.copyfile(self.folder() / file, Path(name, file))
            yield replace(self, local=Path(name))


def locate(name: str, newest: bool = False) -> Source:
    """Pin a folder, or a hub name with an optional `@revision`, without downloading any weights.

    A copy that is already here is used as it is, unless the `newest` is asked for and the hub answers.
    """
    if (folder := Path(name).expanduser()).is_dir():
        return _locate_folder(folder, name)
    if not HUB_NAME.fullmatch(name):
        raise InputError(f"{name} is neither a folder nor a Hugging Face name such as owner/model.")
    repo, _, revision = name.partition("@")
    snapshot = _cached(repo, revision or None)
    cached = snapshot and Source(repo, snapshot.name, None, _config_name(_names(snapshot)))
    if cached and not newest:
        return cached
    try:
        info = _model_info(repo, revision or None)
    except Exception as error:  # the client lets its transport's own errors through
        if cached:
            return cached
        if isinstance(error, hub.errors.HfHubHTTPError):
            problem = f"huggingface.co did not provide {name} ({first_line(error)}) Check the name."
            raise InputError(problem) from error
        raise InputError(
            f"{name} is not on this machine, and huggingface.co cannot be reached. Download it "
            "elsewhere and pass its folder. For the judges: `leakgauge download DIR`, then --judges DIR."
        ) from error
    if cached and cached.revision == info.sha:
        return cached
    files = [file.rfilename for file in info.siblings or []]
    if DIFFUSERS_INDEX in files:
        raise unsupported_kind(name, "a diffusion model")
    subfolder = _weights_folder(files, name)
    paths = _paths_by_name(subfolder, files)
    config_name = _config_name(paths)
    if config_name not in paths:
        advice = "Download its weights, and pass that file with --arch."
        raise InputError(f"{name} has no {config_name}. {advice}")
    # Fetching by name records the commit, which is how a later run finds it without a network.
    hub.hf_hub_download(repo, paths[config_name], revision=revision or None)
    return Source(repo, str(info.sha), None, config_name, subfolder=subfolder)


def _locate_folder(folder: Path, name: str) -> Source:
    if (folder / DIFFUSERS_INDEX).exists():
        raise unsupported_kind(name, "a diffusion model")
    if not makes_a_model(_names(folder)):
        if (folder / MODEL_CONFIG).exists() and any(folder.glob("diffusion_pytorch_model*")):
            raise unsupported_kind(name, "part of a diffusion model")
        raise InputError(f"{folder} is not a model folder: it needs config.json and the weights.")
    own = sorted(file for pattern in [*SETTINGS_FILES, *WEIGHTS, CODE] for file in folder.glob(pattern))
    revision = digest_of([(file.name, file_digest(file)) for file in own])
    return Source(folder.resolve().name, revision, folder.absolute(), _config_name(_names(folder)))


def _model_info(repo: str, revision: str | None) -> hub.ModelInfo:
    global _hub_silent_until
    if time.monotonic() < _hub_silent_until:
        raise ConnectionError
    try:
        return hub.model_info(repo, revision=revision, timeout=HUB_SECONDS)
    except Exception as error:
        if not isinstance(error, hub.errors.HfHubHTTPError):
            _hub_silent_until = time.monotonic() + HUB_SECONDS
        raise


def carried_folder(judges: Path, name: str) -> Path:
    """Where `leakgauge download` puts a model. Each `@revision` has its own."""
    return judges / name.replace("/", "--")


def locate_carried(name: str, judges: Path) -> Source | None:
    """Finds a judge that `leakgauge download` copied. It keeps the hub's name and commit."""
    if not HUB_NAME.fullmatch(name) or not (marker := carried_folder(judges, name) / REVISION_FILE).is_file():
        return None
    return Source(name.partition("@")[0], marker.read_text().strip(), marker.parent.absolute())


def _config_name(files: Collection[str]) -> str:
    return ADAPTER_CONFIG if ADAPTER_CONFIG in files else MODEL_CONFIG


def _weights_folder(files: list[str], name: str) -> str:
    """Where a repository has its weights: "" for the top, which goes first, or else its one subfolder."""
    folders = sorted({dirname(file) for file in files if matching([basename(file)], WEIGHTS)})
    if not folders:
        advice = "Download its file, and pass that."
        raise InputError(f"{name} has no weights such as model.safetensors. {advice}")
    if "" not in folders and len(folders) > 1:
        raise InputError(f"{name} has weights in {first_few(folders)}. Download one, and pass that folder.")
    return folders[0]


def _paths_by_name(subfolder: str, files: list[str]) -> dict[str, str]:
    """The path of each file at the top or in the subfolder. Where both have a name, the subfolder wins."""
    return {basename(file): file for folder in ("", subfolder) for file in files if dirname(file) == folder}


def _cached(repo: str, revision: str | None) -> Path | None:
    """The folder of a model that has been downloaded in full, which is named for its commit."""
    storage = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    reference = storage / "refs" / (revision or "main")
    snapshot = storage / "snapshots" / (reference.read_text() if reference.is_file() else revision or "main")
    try:
        folder = _in_one_folder(snapshot, repo)
    except InputError:  # no weights are here yet
        return None
    return folder if makes_a_model(_names(folder)) else None


def _in_one_folder(snapshot: Path, repo: str) -> Path:
    """Loaders want the weights beside the settings, so weights in a subfolder get a folder of links."""
    files = [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()]
    if not (subfolder := _weights_folder(files, repo)):
        return snapshot
    joined = make_private(cache_folder() / "hub" / digest_of(str(snapshot))[:16] / snapshot.name)
    for name, file in _paths_by_name(subfolder, files).items():
        with suppress(FileExistsError):
            (joined / name).symlink_to(snapshot / file)
    return joined


@cache
def _completed(repo: str, revision: str, folder: Path) -> Path:
    """Another program's copy may lack files, and transformers makes up a tokenizer that is missing.

    So the hub is asked once about each copy. Where it does not answer, the copy is used as it is.
    """
    if not (note := cache_folder() / "hub" / "complete" / digest_of(str(folder))).exists():
        with suppress(Exception):  # the client lets its transport's own errors through
            files = [file.rfilename for file in _model_info(repo, revision).siblings or []]
            wanted = matching(_paths_by_name(_weights_folder(files, repo), files), SETTINGS_FILES)
            if set(wanted) - set(_names(folder)):
                folder = _download(repo, revision)
            make_private(note.parent)
            note.touch()
    return folder


@cache
def _download(repo: str, revision: str, code: bool = False) -> Path:
    files = hub.list_repo_files(repo, revision=revision)
    paths = _paths_by_name(_weights_folder(files, repo), files)
    weights = next(pattern for pattern in WEIGHTS if matching(paths, [pattern]))
    console.print(f"  Downloading {repo}")
    if console.is_terminal:
        hub.utils.enable_progress_bars()
    # The weights come last, so that a download that is cut short, or still running, never looks whole.
    for patterns in [*SETTINGS_FILES, CODE] if code else SETTINGS_FILES, [weights]:
        wanted = [paths[name] for name in matching(paths, patterns)]
        snapshot = hub.snapshot_download(repo, revision=revision, allow_patterns=wanted)
    return _in_one_folder(Path(snapshot), repo)


def _names(folder: Path) -> list[str]:
    return [file.name for file in folder.iterdir()]
