"""TIAToolbox's side of hovernet_oracle.py. It runs in an environment of its own."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from tiatoolbox.models.architecture.hovernet import HoVerNet
from tiatoolbox.models.architecture.hovernetplus import HoVerNetPlus


def seeded(network: torch.nn.Module, pixels: torch.Tensor) -> torch.nn.Module:
    """Random weights, with the statistics of real tissue so that every layer has a say."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.normal_(module.bias, 0.5, 0.2)
    network.train()(pixels)
    return network.eval()


@torch.no_grad()
def main(task: str, folder: Path) -> None:
    torch.manual_seed(0)
    image = torch.from_numpy(np.load(folder / "pixels.npy"))
    pixels = image.permute(2, 0, 1)[None].float()
    if task == "weights":
        for name, network, side in (
            ("plus", HoVerNetPlus(num_types=3, num_layers=5), 256),
            ("original", HoVerNet(num_types=5, mode="original"), 270),
        ):
            outputs = seeded(network, pixels[..., :side, :side])(pixels[..., :side, :side])
            torch.save(network.state_dict(), folder / f"{name}.pth")
            np.savez(folder / f"{name}.npz", **{key: each.numpy() for key, each in outputs.items()})
    elif task == "decode":
        for path in folder.glob("maps-*.npy"):
            maps = np.load(path).transpose(1, 2, 0)
            np.save(
                str(path).replace("maps-", "ids-"),
                HoVerNet._proc_np_hv(maps[..., :1], maps[..., 1:]),
            )
    else:
        network = HoVerNetPlus(num_types=3, num_layers=5)
        network.load_state_dict(torch.load(folder / "plus.pth"))
        patches = image.unfold(0, 256, 164).unfold(1, 256, 164).permute(0, 1, 3, 4, 2)
        network.infer_batch(network, patches[0, :1], device="cpu")
        start = time.perf_counter()
        rows = [
            [network.infer_batch(network, patch[None], device="cpu") for patch in row]
            for row in patches
        ]
        print((time.perf_counter() - start) / (len(rows) * 164 * 0.5e-3) ** 2)
        np.save(
            folder / "tiled.npy", np.block([[each[0][0, ..., 0] for each in row] for row in rows])
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
