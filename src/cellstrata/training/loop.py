"""The training loop, which goes on from its last checkpoint."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import cv2
import torch
from torch.utils.data import DataLoader

from cellstrata.files import replacing
from cellstrata.methods.strata.network import Strata, losses
from cellstrata.training.crops import Batches
from cellstrata.training.optimiser import make_optimisers, rate_share
from cellstrata.training.recipe import Recipe

AVERAGED_STEPS = 300


@dataclass(frozen=True)
class Checkpoint:
    step: int
    network: Strata
    """The running average of the weights, on the CPU."""
    losses: dict[str, float]


def training_checkpoints(
    recipe: Recipe, batches: Batches, state_file: Path
) -> Iterator[Checkpoint]:
    """Train up to `recipe.steps`, and yield at each checkpoint."""
    torch.manual_seed(recipe.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    resuming = state_file.exists()
    network = Strata(len(recipe.classes), pretrained=recipe.pretrained and not resuming)
    network = cast(Any, network).to(device, memory_format=torch.channels_last)
    average = Strata(len(recipe.classes), pretrained=False).eval()
    optimisers = make_optimisers(network, recipe.learning_rate)
    parts: dict[str, Any] = {"network": network, "average": average}
    parts |= {f"optimiser {number}": optimiser for number, optimiser in enumerate(optimisers)}
    first_step = 0
    if resuming:
        state = torch.load(state_file, map_location=device, weights_only=True)
        first_step = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
        yield Checkpoint(first_step, average, {})

    steps = range(first_step, recipe.steps)
    workers = max(1, torch.get_num_threads() - 1) if device.type == "cuda" else 1
    loader = DataLoader(
        cast(Any, batches),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        worker_init_fn=_one_thread,
    )
    history: dict[str, list[float]] = defaultdict(list)
    for step, batch in zip(steps, loader, strict=True):
        batch = {name: values.to(device) for name, values in batch.items()}
        terms = losses(network(batch["pixels"]), batch)
        torch.stack(list(terms.values())).sum().backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * rate_share(step, recipe.steps)
            optimiser.step()
            optimiser.zero_grad()
        _update_average(average, network, step)
        for name, term in terms.items():
            history[name].append(term.item())

        done = step + 1
        if done % recipe.checkpoint_every == 0 or done == recipe.steps:
            with replacing(state_file) as partial:
                torch.save({"step": done} | {k: v.state_dict() for k, v in parts.items()}, partial)
            yield Checkpoint(done, average, {k: sum(v) / len(v) for k, v in history.items()})
            history.clear()


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


@torch.no_grad()
def _update_average(average: Strata, network: Strata, step: int) -> None:
    """Early on the average is short, so that the untrained start does not linger in it."""
    rate = 1 / min(AVERAGED_STEPS, 1 + step / 10)
    for mean, value in zip(
        average.state_dict().values(), network.state_dict().values(), strict=True
    ):
        if mean.is_floating_point():
            mean.lerp_(value.cpu(), rate)
