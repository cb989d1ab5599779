"""Time and memory with ten times the tissue, with a second worker, and on Dask."""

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


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        slides = {side: Path(name, f"{side}.tif") for side in (12, 24, 38)}
        areas = {side: write_mosaic(options.data, path, side) for side, path in slides.items()}
        outs = (Path(name, str(number)) for number in count())
        runs = {key: [] for key in ((12, 1), (12, 2), (24, 1), (24, 2))}
        for side, workers in [*runs] * options.repeats:
            command = "segment", slides[side], "-o", next(outs), "--workers", workers
            runs[side, workers].append(run_command(*command))
        for side in (24, 12):
            one, two = (median(run.seconds for run in runs[side, each]) for each in (1, 2))
            print(f"{areas[side]} mm²: one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f}")
        memory = median(run.peak_megabytes for run in runs[12, 2])
        large = run_command("segment", slides[38], "-o", next(outs), "--workers", 2)
        print(
            f"{areas[38]} mm²: {large.seconds:.1f} s, {large.seconds / two:.1f} times; "
            f"{large.peak_megabytes:.0f} MB against {memory:.0f}, "
            f"{large.peak_megabytes / memory:.2f} times",
            flush=True,
        )
        on_dask(slides[38], next(outs))


if __name__ == "__main__":
    main()
