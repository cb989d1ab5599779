"""Time the viewer in Chromium, on the result that million.py leaves with --keep.

It adds nuclei and undoes them again.
"""

import argparse
import shutil
import subprocess
import time
from statistics import median

import numpy as np
from common import COMMAND
from playwright.sync_api import sync_playwright

# The tiles of a 1920 × 1080 screen, from the request to the parsed answer.
VIEWPORT = """async ([zoom, column, row]) => {
  const start = performance.now(), asked = [];
  for (let tile = 0; tile < 12; tile++) {
    const path = `slides/0/overlay/${zoom}/${column + tile % 4}/${row + (tile >> 2)}`;
    asked.push(fetch(path).then((answer) => answer.json()));
  }
  await Promise.all(asked);
  return performance.now() - start;
}"""
POST = """async ([path, body]) => {
  const start = performance.now(), headers = {"Content-Type": "application/json"};
  const request = {method: "POST", headers, body: JSON.stringify(body)};
  const answer = await fetch(`slides/0/${path}`, request);
  return answer.ok && performance.now() - start;
}"""


def spread(times: list[float]) -> str:
    return f"median {median(times):.0f} ms, at most {max(times):.0f}"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("result")
    arguments.add_argument("--side", type=int, default=46_000, help="of the tissue, in pixels")
    options, random = arguments.parse_args(), np.random.default_rng(0)
    command, side = [COMMAND, "view", options.result], options.side
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, start = (
            browser.new_page(viewport={"width": 1920, "height": 1080}),
            time.perf_counter(),
        )
        with subprocess.Popen(
            [*command, "--no-browser"], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                page.goto(server.stdout.readline())
                for name, tag in (("picture", "img"), ("result", "canvas")):
                    page.wait_for_selector(f"#map {tag}.leaflet-tile-loaded", state="attached")
                    print(f"first {name}: {time.perf_counter() - start:.2f} s after the command")
                page.wait_for_timeout(3000)

                for zoom in range(0, -7, -1):
                    corners = random.integers(
                        max(1, (side >> -zoom) // 512 - 4), size=(9, 2)
                    ).tolist()
                    times = [page.evaluate(VIEWPORT, [zoom, *corner]) for corner in corners]
                    print(f"viewport at 1:{1 << -zoom}: {spread(times)}")
                clicks = [
                    {"action": "click", "point": point, "name": "a"}
                    for point in random.uniform(0, side, (40, 2)).tolist()
                ]
                times = [ms for click in clicks if (ms := page.evaluate(POST, ["edit", click]))]
                print(f"first click: {times[0]:.0f} ms; the others: {spread(times[1:])}")
                for _ in times:
                    page.evaluate(POST, ["history/undo", {}])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
