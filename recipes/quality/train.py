"""Train the networks of one task of `cellstrata.quality`.

The shipped ones had as many steps as below, on one core of a CPU, in two or three runs that went on
from each other with --start. This script has not been run on a GPU.

    export PYTHONPATH=recipes/distilling
    python recipes/quality/train.py focus runs/quality --seconds 700       # 2,000 steps
    python recipes/quality/train.py artefacts runs/quality --seconds 3000  # 13,400 steps
    python recipes/quality/train.py estimator runs/quality --seconds 2200  # 4,800 steps
    python recipes/quality/ship.py runs/quality
"""

import argparse
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic, process_time
from typing import NamedTuple

import camera
import scenes
import torch
from fields import FITTING_SIDE, HE, OTHER, Fields, log_uniform, sometimes, uniform
from learner import DEVICE, Learner, on_device
from networks import BLURS_UM, Artefacts, Estimator, Focus
from safetensors.torch import load_file, save_file
from scenes import to_some
from torch import Tensor, nn
from torch.nn import functional

# The estimator never sees these sets, which state their pixel size, so that they can test it.
UNSEEN_SETS = ("cpm17", "tnbc", "glas")
REPORTS = 8
ON_GPU = DEVICE.type == "cuda"
ARTEFACT_SIDE, FOCUS_SIDE = (192, 256) if ON_GPU else (128, 192)
BLURS = torch.tensor(BLURS_UM, device=DEVICE)[:, None, None]
STAINS = torch.arange(4, device=DEVICE)[:, None, None]
LUMA = torch.tensor([0.299, 0.587, 0.114], device=DEVICE)[:, None, None]
compressed = partial(camera.compressed, chance=1)


def greyed(image: Tensor) -> Tensor:
    return (image * LUMA).sum(1, keepdim=True).expand_as(image)


def artefact_batch(fields: Fields, count: int) -> tuple[Tensor, Tensor]:
    mpp = log_uniform(count, 1.6, 2.5).lerp(log_uniform(count, 2.5, 9), sometimes(count, 0.45))
    image, shares = scenes.bad_slide(fields, mpp, ARTEFACT_SIDE)
    to_some(0.35, partial(camera.refocused, blur=0.8, chance=1), image)
    to_some(0.15, compressed, to_some(0.03, greyed, image))
    return camera.to_pixels(image), functional.avg_pool2d(shares, 4)


def artefact_loss(logits: Tensor, shares: Tensor) -> Tensor:
    either = torch.cat([logits[:, :1], logits[:, 1:].logsumexp(1, keepdim=True)], 1)
    is_clear = torch.cat([shares[:, :1], 1 - shares[:, :1]], 1)
    return functional.cross_entropy(either, is_clear) + functional.cross_entropy(logits, shares) / 2


def focus_batch(fields: Fields, count: int) -> tuple[Tensor, Tensor]:
    """Blurred, noisy and compressed at 0.5 µm, and then halved, as a scan is."""
    mpp = log_uniform(count, 0.42, 0.6)
    images = fields.choose(mpp)
    # A coarse scan is judged at its own pixel size.
    mpp = mpp.maximum(fields.mpp[images][:, None, None, None] / 2)
    density = scenes.good_slide(fields, images, mpp, FOCUS_SIDE)[0]
    density = (density * (LUMA * uniform(count, 0.5, 1.5, 3))).sum(1, keepdim=True)
    image = scenes.to_light(density * log_uniform(count, 0.6, 1.5)) * uniform(count, 0.7, 1.1)
    slight = sometimes(count, 0.4) * uniform(count, 0.2, 0.6)
    around = slight.lerp(log_uniform(count, 0.5, 5), sometimes(count, 0.2))
    within = around.maximum(log_uniform(count, 0.5, 8))
    where = scenes.inside(scenes.shape(image, 20, FOCUS_SIDE, 8), 6) * sometimes(count, 0.6)
    image = scenes.blurred(image, 2 * around).lerp(scenes.blurred(image, 2 * within), where)
    image += torch.randn_like(image) * log_uniform(count, 0.5, 4) * sometimes(count, 0.5)
    to_some(0.4, lambda grey: compressed(grey.expand(-1, 3, -1, -1))[:, 1:2], image)
    image = functional.avg_pool2d(image.round(), 2).round()
    is_over = (
        (around > BLURS).float().lerp((within > BLURS).float(), functional.avg_pool2d(where, 16))
    )
    return camera.to_pixels(image), is_over


def estimator_batch(fields: Fields, count: int, strength: float = 0.9) -> tuple[Tensor, Tensor]:
    def with_glass(image: Tensor) -> Tensor:
        return 255 - (255 - image) * scenes.inside(-scenes.shape(image, 8, FITTING_SIDE / 2))

    mpp = log_uniform(count, 0.3, 3).lerp(log_uniform(count, 0.1, 4), sometimes(count, 0.3))
    images = fields.choose(mpp)
    image = to_some(0.15, with_glass, fields.draw(images, mpp, FITTING_SIDE))
    stains = fields.stains[images][:, None, None, None].float()
    # No set has a trichrome or another green or cyan stain, so H&E is dyed for them.
    is_other, is_grey = sometimes(count, 0.05) * (stains == HE), sometimes(count, 0.08)
    red, green, blue = image.split(1, 1)
    image = image.lerp(torch.cat([green, red, blue.minimum(128 + green / 2)], 1), is_other)
    to_some(0.8, partial(camera.recoloured, strength=strength, chance=1), image)
    image = to_some(0.15, scenes.vignetted, image.lerp(greyed(image), is_grey))
    to_some(0.25, compressed, to_some(0.5, partial(camera.refocused, chance=1), image))
    stains = stains + OTHER * is_other * (1 - is_grey)
    return camera.to_pixels(image), torch.cat([mpp.log(), stains], 1)


def estimator_loss(outputs: Tensor, truth: Tensor) -> Tensor:
    """Laplace's likelihood, so that a field without nuclei learns to say that it cannot tell."""
    error, spread = (outputs[:, 0] - truth[:, 0]).abs(), outputs[:, 1].clamp(-3, 2)
    stain = functional.cross_entropy(outputs[:, 2:], 0.99 * (truth[:, 1:] == STAINS) + 0.0025)
    return (error + 0.3 * (error / spread.exp() + spread)).mean() + 0.5 * stain


class Task(NamedTuple):
    draw: Callable[[Fields, int], tuple[Tensor, Tensor]]
    loss: Callable[[Tensor, Tensor], Tensor]
    batch: int


TASKS = {
    "artefacts": Task(artefact_batch, artefact_loss, 64 if ON_GPU else 16),
    "focus": Task(focus_batch, functional.binary_cross_entropy_with_logits, 128 if ON_GPU else 32),
    "estimator": Task(estimator_batch, estimator_loss, 384 if ON_GPU else 32),
}


def make_networks(task: str, pretrained: bool = False) -> nn.ModuleDict:
    if task == "estimator":
        return nn.ModuleDict({task: Estimator(False, pretrained), "glance": Estimator(True)})
    return nn.ModuleDict({task: Focus() if task == "focus" else Artefacts()})


class Batches:
    """On a CPU, drawing a crop takes longer than learning from it, so crops are used again."""

    def __init__(self, task: Task, fields: Fields, repeats: int) -> None:
        self._task, self._fields, self._repeats = task, fields, repeats
        self._kept: list[tuple[Tensor, Tensor]] = []
        self._given = 0

    def __call__(self) -> tuple[Tensor, Tensor]:
        if ON_GPU:
            return self._fresh()
        if self._given % self._repeats == 0 or self._given < 30:
            pixels, truth = self._fresh()
            self._kept += zip(pixels.byte(), truth.half(), strict=True)
        self._given += 1
        chosen = random.sample(self._kept, self._task.batch)
        pixels, truth = map(torch.stack, zip(*chosen, strict=True))
        for _ in range(self._given % 4):
            pixels, truth = pixels.rot90(1, (1, 2)), truth.rot90(1, (2, 3))
        lamp = uniform(len(pixels), 0.93, 1.07, pixels.shape[3]).permute(0, 2, 3, 1)
        return (pixels * lamp).clamp(max=255).contiguous(), truth.float()

    def _fresh(self) -> tuple[Tensor, Tensor]:
        with torch.autocast(DEVICE.type, enabled=False):
            return self._task.draw(self._fields, self._task.batch)


def losses(task: Task, networks: nn.ModuleDict, batches: Batches) -> dict[str, Tensor]:
    pixels, truth = batches()
    return {name: task.loss(network(pixels).float(), truth) for name, network in networks.items()}


def main() -> None:
    clock = monotonic if ON_GPU else process_time
    began = clock()
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("task", choices=TASKS)
    arguments.add_argument("out", type=Path)
    arguments.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments.add_argument("--seconds", type=float, default=80, help="of the GPU or the processor")
    arguments.add_argument("--rate", type=float, default=4e-3)
    arguments.add_argument("--repeats", type=int, default=5, help="of each crop, on a CPU")
    arguments.add_argument("--start", type=Path, help="weights to go on from")
    options = arguments.parse_args()
    name, task = options.task, TASKS[options.task]
    options.out.mkdir(parents=True, exist_ok=True)
    fields = Fields(options.data, UNSEEN_SETS if name == "estimator" else ())
    networks = make_networks(name, pretrained=not options.start)
    if options.start:
        networks.load_state_dict(load_file(options.start))
    networks, batches = on_device(networks).train(), Batches(task, fields, options.repeats)
    torch.set_flush_denormal(True)
    learner = Learner([(networks, options.rate)], partial(losses, task, networks, batches))
    for _ in range(5):  # the first steps are slow, and would use up the warm-up
        learner.step(0)
    start, reports = clock(), 0
    while reports < REPORTS:
        spent = min(1, (clock() - start) / max(1, options.seconds - (start - began)))
        learner.step(spent)
        if spent >= (reports + 1) / REPORTS:
            reports += 1
            print(name, learner, flush=True)
            weights = {key: each.contiguous() for key, each in networks.state_dict().items()}
            save_file(weights, options.out / f"{name}.safetensors")


if __name__ == "__main__":
    main()
