"""The service, Prefect's share and Dask: `python benchmarks/operations.py DATA OUT [PART...]`.

It starts its own servers on loopback. `make minio` fetches the one that it needs.
"""

import argparse
import os
import sys
import time
from datetime import datetime
from pathlib import Path

import leakgauge  # isort: skip (it sets what torch reads on import)

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
LABELS = "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck"


def load_judges() -> None:
    import torch

    from leakgauge.config import AuditOptions
    from leakgauge.flows.cluster import _LOADED
    from leakgauge.models.checkpoints.source import locate
    from leakgauge.models.judges.captioner import Captioner
    from leakgauge.models.judges.zero_shot import ZeroShot

    cpu, names = (
        torch.device("cpu"),
        {Captioner: AuditOptions().captioner, ZeroShot: AuditOptions().zero_shot},
    )
    _LOADED[cpu] = {(kind, locate(name)): kind(locate(name), cpu) for kind, name in names.items()}


class Bench:
    def __init__(self, data: Path, out: Path) -> None:
        self.data, self.out = data, out
        self.model = {"model": data / "checkpoints/cifar10_resnet20.th"}
        self.target = {"arch": f"{data}/checkpoints/cifar_resnet.py:resnet20", "data": data / "cifar10"}

    def service(self) -> None:
        """A first audit by hand beside `serve`, and then the same checkpoint through the deployments."""
        from leakgauge.store import open_place

        from servers import Api, MinIO, free_port, leakgauge_command, until

        minio, port = MinIO(ROOT / ".tools/bin/minio", self.out), free_port()
        os.environ.update(minio.environment)
        api = Api(f"http://127.0.0.1:{port}/api")
        shared = self.target | {"store": "s3://tests/store", "out": "s3://tests/out"}
        (self.out / "landing").mkdir()
        (config := self.out / "models.yaml").write_text(
            "models: {bucket: {watch: 's3://tests/landing'}, folder: {watch: landing}}"
        )
        options = shared | {"config": config, "port": port}
        with minio.command, leakgauge_command(self.out / "serve.log", "serve", options) as service:
            service.says("Ready")
            self.orchestration(self.model | shared)
            for name, landing in ("bucket", "s3://tests/landing"), ("folder", str(self.out / "landing")):
                open_place(landing).upload("model.th", self.model["model"])
                landed = time.time()
                run = api.ended(until(lambda: api.runs("audit-checkpoint", name=f"{name}: model.th"))[0])  # noqa: B023
                delay = datetime.fromisoformat(run["start_time"]).timestamp() - landed
                print(
                    f"From a checkpoint in a {name} to its run's start: {delay:.1f} s ({run['state_name']})"
                )
            run = api.ended(api.start("nightly/nightly"))
            each = [round(audit["total_run_time"], 1) for audit in api.runs("audit")[-2:]]
            print(
                f"A nightly run of two unchanged models: {run['total_run_time']:.0f} s, the audits {each} s"
            )
            service.process.terminate()
            service.exits(0)

            with leakgauge_command(
                self.out / "lost.log", "audit", self.model | shared | {"seed": 1}
            ) as audit:
                audit.says("• caption")
                minio.stop()
                stopped = time.time()
                audit.exits(3)
            print(
                f"From MinIO's stop, as a batch of captions starts, to exit 3: {time.time() - stopped:.0f} s"
            )

    def orchestration(self, options: dict) -> None:
        """Prefect's share: its import, the flow's start and end, each task's, and the artifacts."""
        started = time.perf_counter()
        from prefect import Task, flow  # noqa: F401

        spent = {"prefect": time.perf_counter() - started}
        from leakgauge.flows import audit
        from leakgauge.tasks import step

        def timed(function, sign):
            def call(*args):
                begun = time.perf_counter()
                try:
                    return function(*args)
                finally:
                    spent["prefect"] += sign * (time.perf_counter() - begun)

            return call

        as_task, originals = step.as_task, (audit.run_flow, audit._audit, audit.announce)
        step.as_task = lambda work, name: timed(lambda: as_task(timed(work, -1), name)(), 1)
        audit.run_flow, audit._audit, audit.announce = map(timed, originals, (1, -1, 1), strict=True)
        leakgauge.audit(**options)
        step.as_task, (audit.run_flow, audit._audit, audit.announce) = as_task, originals
        total, share = time.perf_counter() - started, spent["prefect"]
        print(f"A first audit: {total:.0f} s, of which Prefect {share:.1f} s ({share / total:.1%})")

    def dask(self) -> None:
        """100 reconstructions and their judging, on one-thread workers that have their judges loaded."""
        from distributed import Client

        from servers import BIN, Command, free_port

        options = self.model | self.target | {"data": None, "size": 32, "labels": LABELS}
        local, found = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"), []
        for count in 1, 2:
            address = f"tcp://127.0.0.1:{(port := free_port())}"
            workers = (
                "worker",
                address,
                "--nthreads",
                1,
                "--nworkers",
                count,
                "--preload",
                "leakgauge.flows.audit",
            )
            with (
                Command(self.out / "scheduler.log", BIN / "dask", "scheduler", *local, "--port", port),
                Command(
                    self.out / "workers.log", BIN / "dask", *workers, *local, env={"OMP_NUM_THREADS": "1"}
                ),
                Client(address, set_as_default=False) as client,
            ):
                client.wait_for_workers(count, timeout=120)
                client.run(load_judges)
                result = leakgauge.audit(
                    **options, dask=address, store=self.out / f"store-{count}", out=self.out / "dask"
                )
            found.append((sum(result.timings.values()), result.inversion))
            print(f"{count} workers: {found[-1][0]:.0f} s in steps", result.timings, flush=True)
        print(f"Throughput {found[0][0] / found[1][0]:.2f}x; the same result: {found[0][1] == found[1][1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with checkpoints/ and cifar10/")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("parts", nargs="*", default=["service", "dask"])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    home = arguments.out.resolve()
    os.environ.update(PREFECT_HOME=str(home / "prefect"), LEAKGAUGE_CACHE=str(home / "cache"))
    for part in arguments.parts:
        getattr(Bench(arguments.data.resolve(), home), part)()
