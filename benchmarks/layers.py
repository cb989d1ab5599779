"""What the layers of `colon` cost beside `nuclei`, in turns."""

import tempfile
from pathlib import Path
from statistics import median

from common import MOSAIC_MPP, parser, run_command, write_mosaic


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        inputs = {"GlaS test": (options.data / "glas/test/images", 0.62)}
        for side in (12, 24):
            slide = Path(name, f"{side}.tif")
            inputs[f"{write_mosaic(options.data, slide, side):g} mm²"] = slide, MOSAIC_MPP
        for title, (path, mpp) in inputs.items():
            seconds = {"nuclei": [], "colon": []}
            for model in [*seconds] * options.repeats:
                out = tempfile.mkdtemp(dir=name)
                run = run_command("segment", path, "-o", out, "--mpp", mpp, "--model", model)
                seconds[model].append(run.seconds)
            nuclei, colon = map(median, seconds.values())
            print(f"{title}: nuclei {nuclei:.1f} s, colon {colon:.1f} s: {colon / nuclei:.2f}")


if __name__ == "__main__":
    main()
