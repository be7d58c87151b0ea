"""Past audits. v1/audits/<id>/ holds one; an empty v1/index/<name's hash>/<id> says that it is whole."""

import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.progress import console
from leakgauge.result import AuditResult
from leakgauge.store.base import Place, upload_folder
from leakgauge.store.places import open_place, split_address

AUDITS, INDEX = "v1/audits", "v1/index"
AUDIT_ID = re.compile(r"\d{8}-\d{6}-\d{3}-[0-9a-f]{4}")


def new_id(time: datetime) -> str:
    """Ids sort by time."""
    return f"{time:%Y%m%d-%H%M%S}-{time.microsecond // 1000:03}-{secrets.token_hex(2)}"


def _index(name: str | None) -> str:
    return INDEX if name is None else f"{INDEX}/{digest_of(name)[:16]}"


def record(store: Place, result: AuditResult, folder: Path) -> None:
    upload_folder(store, f"{AUDITS}/{result.id}", folder)
    store.write(f"{_index(result.name)}/{result.id}", b"")


def past_audits(store: Place, name: str | None = None) -> Iterator[AuditResult]:
    """The stored results of one model, or of all models, newest first."""
    ids = (entry.name.rpartition("/")[2] for entry in store.entries(_index(name)))
    for audit in sorted(filter(AUDIT_ID.fullmatch, ids), reverse=True):
        file = f"{AUDITS}/{audit}/result.json"
        try:
            yield AuditResult.parse(store.read(file) or b"", f"{store.address}/{file}")
        except InputError as error:
            console.print(f"Left out: {error}", style="yellow")


def result_address(given: str, store: str) -> str:
    """The address of the result.json that an audit's id, a folder or a file refers to."""
    if AUDIT_ID.fullmatch(given):
        return f"{open_place(store).address}/{AUDITS}/{given}/result.json"
    is_folder = Path(given).expanduser().is_dir() or ("://" in given and not given.endswith(".json"))
    return f"{given.rstrip('/')}/result.json" if is_folder else given


def read_result(given: str, store: str) -> AuditResult:
    place, name = split_address(address := result_address(given, store))
    if (content := place.read(name)) is None:
        raise InputError(f"{address} does not exist.")
    return AuditResult.parse(content, address)
