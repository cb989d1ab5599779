"""Seconds that StarDist's network alone takes for an area. Runs in StarDist's own environment.

Everything favours the peer: no start-up, reading, tile overlap or suppression is counted,
and it gets the tile size at which it is fastest.
"""

import sys
import time

import numpy as np
from stardist.models import Config2D, StarDist2D

MPP = 0.5


def seconds_per_pixel(network, side: int, pixels: float) -> float:
    tile = np.random.default_rng(0).random((1, side, side, 3), np.float32)
    network.predict_on_batch(tile)
    count = max(1, round(pixels / side**2))
    start = time.perf_counter()
    for _ in range(count):
        network.predict_on_batch(tile)
    return (time.perf_counter() - start) / (count * side**2)


def main() -> None:
    pixels = float(sys.argv[1]) * (1000 / MPP) ** 2
    config = Config2D(n_rays=32, grid=(2, 2), n_channel_in=3)
    network = StarDist2D(config, basedir=None).keras_model
    side = min((256, 512, 1024, 2048), key=lambda side: seconds_per_pixel(network, side, 2048**2))
    print(seconds_per_pixel(network, side, pixels) * pixels)


if __name__ == "__main__":
    main()
