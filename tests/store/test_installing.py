import shutil
from pathlib import Path

from leakgauge.store import open_place
from leakgauge.store.installing import install

RELEASED = Path(__file__).parents[1] / "released/v1"


def test_only_what_an_earlier_audit_wrote_moves_aside(address, tmp_path):
    out, own = (
        open_place(address),
        ["attacks/mine.py", "audits/1/notes.txt", "study.csv", "private_images/a.png"],
    )
    for name in own:
        out.write(name, b"mine")
    install(RELEASED / "audit", out)
    written = {entry.name for entry in out.entries()} - set(own)
    assert any(name.startswith("attacks/pixels/") for name in written)

    (smaller := tmp_path / "smaller").mkdir()
    shutil.copy(RELEASED / "audit/result.json", smaller)
    install(smaller, out)
    assert all(out.read(name) == b"mine" for name in own)
    assert {entry.name.split("/", 2)[2] for entry in out.entries("previous")} == written


def test_a_file_of_the_users_that_is_in_the_way_is_kept(address):
    (out := open_place(address)).write("summary.md", b"mine")
    install(RELEASED / "audit", out)
    assert [out.read(entry.name) for entry in out.entries("previous")] == [b"mine"]
