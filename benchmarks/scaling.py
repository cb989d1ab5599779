"""Time and memory with ten times the tissue, with a second worker, and on Dask."""

import os
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

from common import COMMAND, parser, run_command, write_mosaic


def on_dask(slide: Path, out: Path) -> None:
    """The processor time of the client and of the scheduler is what a cluster cannot share."""
    import psutil

    address, here = "tcp://127.0.0.1:18786", ("--host", "127.0.0.1", "--no-dashboard")
    here += "--dashboard-address", "127.0.0.1:0"
    worker = "worker", address, "--nthreads", "1", "--no-nanny"
    processes = [
        psutil.Popen([COMMAND.with_name("dask"), *each, *here], stderr=subprocess.DEVNULL)
        for each in (("scheduler", "--port", "18786"), worker, worker)
    ]
    try:
        time.sleep(6)
        before = [sum(each.cpu_times()) for each in (psutil.Process(), *processes)]
        run = run_command("segment", slide, "-o", out, "--scheduler", address)
        after = [sum(each.cpu_times()) for each in (psutil.Process(), *processes)]
    finally:
        for process in processes:
            process.kill()
    client, scheduler, *workers = (new - old for new, old in zip(after, before, strict=True))
    print(
        f"Dask: {run.seconds:.1f} s; processor seconds: workers {sum(workers):.1f}, "
        f"client {client:.1f}, scheduler {scheduler:.1f}"
    )


def on_cores(count: int, *command: object):
    """With one worker and two cores, the command would write its tables on the other core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        return run_command(*command)
    finally:
        os.sched_setaffinity(0, allowed)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=1)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        slides = {side: Path(name, f"{side}.tif") for side in (12, 38)}
        areas = {side: write_mosaic(options.data, path, side) for side, path in slides.items()}
        outs = (Path(name, str(number)) for number in count())
        runs = {key: [] for key in ((38, 1, 1), (38, 1, 2), (38, 2, 2), (12, 1, 1), (12, 2, 2))}
        for side, workers, cores in [*runs] * options.repeats:
            command = "segment", slides[side], "-o", next(outs), "--workers", workers
            runs[side, workers, cores].append(on_cores(cores, *command))
        for (side, workers, cores), each in runs.items():
            seconds, memory = map(median, zip(*each, strict=True))
            setting = f"{areas[side]} mm², {workers} workers on {cores} cores"
            print(f"{setting}: {seconds:.1f} s, {memory:.0f} MB", flush=True)
        on_dask(slides[38], next(outs))


if __name__ == "__main__":
    main()
