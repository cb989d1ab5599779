"""Kill `segment` at random moments, interrupt it and fill its disk. Then compare its tables."""

import random
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from common import COMMAND, parser, run_command, write_mosaic


def tables(out: Path) -> dict[Path, bytes]:
    return {path.relative_to(out): path.read_bytes() for path in out.glob("[!.]*/*.parquet")}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--kills", type=int, default=20)
    arguments.add_argument("--small-disk", type=Path, help="an empty folder on a disk of 50 MB")
    options, chance = arguments.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        slides, out = Path(name, "slides"), Path(name, "out")
        slides.mkdir()
        for number, side in enumerate((3, 6, 1, 4)):
            write_mosaic(options.data, slides / f"{number}.tif", side)
        segment = "segment", slides, "--block-size", "512", "-o"
        whole = run_command(*segment, Path(name, "whole")).seconds
        expected = tables(Path(name, "whole"))

        def finish(out: Path) -> None:
            run_command(*segment, out)
            assert tables(out) == expected and not list(out.glob(".*")), "the tables differ"

        stops, rounds = [signal.SIGINT] * 3 + [signal.SIGKILL] * options.kills, 1
        while stops:
            with subprocess.Popen([COMMAND, *segment, out], stdout=subprocess.DEVNULL) as process:
                try:
                    process.wait(chance.uniform(0.1, 0.5) * whole)
                except subprocess.TimeoutExpired:
                    process.send_signal(stops.pop())
            assert tables(out).items() <= expected.items(), "half a result looks finished"
            if process.returncode == 0:
                finish(out)
                shutil.rmtree(out)
                rounds += 1
        finish(out)
        print(f"{options.kills} kills and 3 interrupts in {rounds} runs: the tables are the same")

        if disk := options.small_disk:
            for free in (0, 500_000, 3_000_000, 9_000_000):
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free))
                done = subprocess.run([COMMAND, *segment, disk / "out"], capture_output=True)
                assert done.returncode == 1 and b"free some space" in done.stderr, done.stderr
                (disk / "filler").unlink()
                finish(disk / "out")
                shutil.rmtree(disk / "out")
            print("A disk that filled at four moments: the tables are the same")


if __name__ == "__main__":
    main()
