"""Times every feature through each interface: `python benchmarks/features.py DATA OUT`.

Each size and interface starts from an empty store. The command line starts a process and a temporary Prefect
server for each row. Python is one session, so only its first row pays for those. The deployment is
`audit/on-demand` of a running `leakgauge serve`. `make minio` fetches the server that the bucket's row needs.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)
import yaml
from measuring import measure_children, measure_command

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
Runner = Callable[[str, str, dict], object]  # takes a row's name, command and options


@contextmanager
def command_line(home: Path, audits: dict) -> Iterator[Runner]:
    from servers import flags

    yield lambda name, command, options: measure_command(command, *flags(options))


def call(command: str, options: dict) -> None:
    from leakgauge.reports import render_report
    from leakgauge.result import AuditResult

    if command == "report":
        folder = Path(options["model"])
        Path(options["out"]).write_text(render_report(AuditResult.read(folder / "result.json"), folder))
    else:
        first = [options.pop("model")] if "model" in options else []
        getattr(leakgauge, command)(*first, **options)


@contextmanager
def python(home: Path, audits: dict) -> Iterator[Runner]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as session:
        yield lambda name, command, options: session.submit(call, command, options).result()


@contextmanager
def deployment(home: Path, audits: dict) -> Iterator[Runner]:
    """A service has one store, so the bucket's row keeps only its output there."""
    from servers import Api, free_port, leakgauge_command

    models = {name: {k: v for k, v in options.items() if k != "store"} for name, options in audits.items()}
    settings = {
        "store": str(home / "store"),
        "out": str(home / "out"),
        "cron": "0 0 29 2 *",
        "models": models,
    }
    (home / "service.yaml").write_text(yaml.safe_dump(settings))
    api = Api(f"http://127.0.0.1:{(port := free_port())}/api")

    def run(name: str, command: str, options: dict) -> None:
        started = api.start("audit/on-demand", model=name)
        state = api.ended(started, 3600)["state"]
        assert state["type"] == "COMPLETED", state["message"]

    with leakgauge_command(
        home / "serve.log", "serve", {"config": home / "service.yaml", "port": port}
    ) as service:
        service.says("Ready")
        yield run
        service.process.terminate()
        service.exits(0)


def slowest_steps(store: str) -> str:
    from leakgauge.store import history, open_place

    result = next(history.past_audits(open_place(store)))
    steps = {
        name: seconds for name, seconds in result.timings.items() if name != "invert"
    } | result.attack_seconds
    shown = sorted(
        (name for name in steps if steps[name] >= 1 or name in result.attack_seconds), key=steps.get
    )
    return ", ".join(f"{name} {steps[name]:.1f}" for name in reversed(shown))


def time_rows(interface: Callable, rows: dict[str, tuple[str, dict]], home: Path) -> None:
    audits = {name: options for name, (command, options) in rows.items() if command == "audit"}
    outs = {"train": home / "model.safetensors", "report": home / "again.html"}
    with interface(home, audits) as run:
        for name, (command, own) in rows.items():
            if interface is deployment and command != "audit":
                continue
            options = {"store": str(home / "store"), "out": str(outs.get(command, home / command))} | own
            options |= {"model": str(home / "audit")} if command == "report" else {}
            seconds, peak = measure_children(run, name, command, options)
            store = str(home / "store") if interface is deployment else options["store"]
            steps = slowest_steps(store) if command == "audit" else ""
            print(
                f"| {name} | {home.parent.name} | {home.name} | {seconds:.1f} | {peak:.1f} | {steps} |",
                flush=True,
            )


def main() -> None:
    from feature_cases import SIZES, cases, prepare

    from servers import MinIO

    interfaces = {"cli": command_line, "python": python, "deployment": deployment}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with stl10/ and flickr/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=list(interfaces))
    parser.add_argument("--skip", nargs="+", default=[], metavar="ROW", help="rows whose names start so")
    given = parser.parse_args()
    (out := given.out.resolve()).mkdir(parents=True, exist_ok=True)
    minio = MinIO(ROOT / ".tools/bin/minio", out)
    os.environ.update(
        minio.environment, PREFECT_HOME=str(out / "prefect"), LEAKGAUGE_CACHE=str(out / "cache")
    )
    print("| Feature | Input | Interface | Seconds | Peak GB | Attacks, and steps over a second |")
    with minio.command:
        for size in given.sizes:
            if not (work := out / size).exists():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                    apart.submit(prepare, given.data, work, SIZES[size]).result()
            for name in given.interfaces:
                rows = cases(work, SIZES[size], minio.new_prefix())
                (work / name).mkdir()
                rows = {row: case for row, case in rows.items() if not row.startswith(tuple(given.skip))}
                time_rows(interfaces[name], rows, work / name)


if __name__ == "__main__":
    main()
