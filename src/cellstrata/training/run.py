"""From a recipe to a model folder."""

from collections.abc import Callable
from pathlib import Path

from cellstrata.errors import CellstrataError
from cellstrata.files import replacing
from cellstrata.methods.strata.decode import Decoding
from cellstrata.models import card as cards
from cellstrata.models.model import OnnxNetwork
from cellstrata.training.crops import Batches
from cellstrata.training.examples import Examples, load_examples
from cellstrata.training.loop import training_checkpoints
from cellstrata.training.recipe import Recipe
from cellstrata.training.saving import save_network
from cellstrata.training.validation import Validation

STATE_FILE = "checkpoint.pt"
RECIPE_FILE = "recipe.json"
CALIBRATION_BATCHES = 8


def train_model(recipe: Recipe, out: Path, report: Callable[[str], None]) -> None:
    """At each checkpoint `out` is a model that runs. The last one also gets tuned thresholds."""
    _require_new_or_same_run(recipe, out)
    datasets = [load_examples(dataset, recipe.classes) for dataset in recipe.datasets]
    for each in datasets:
        report(f"{each.recipe.name}: {len(each.training)} images, {len(each.validation)} held out")
    with replacing(out / RECIPE_FILE) as partial:
        partial.write_bytes(_fixed_settings(recipe))

    batches = Batches(datasets, recipe)
    samples = [batches[step]["pixels"] for step in range(CALIBRATION_BATCHES)]
    for checkpoint in training_checkpoints(recipe, batches, out / STATE_FILE):
        save_network(checkpoint.network, samples, out)
        validation = Validation(OnnxNetwork(out / cards.NETWORK_FILE), datasets, recipe)
        decoding = validation.best_decoding() if checkpoint.step >= recipe.steps else Decoding()
        scores = validation.panoptic_quality(decoding)
        card = _card(recipe, datasets, checkpoint.step, decoding, scores)
        with replacing(out / cards.CARD_FILE) as partial:
            partial.write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
        figures = checkpoint.losses | {f"PQ {name}": value for name, value in scores.items()}
        listed = "".join(f", {name} {value:.3f}" for name, value in figures.items())
        report(f"step {checkpoint.step} of {recipe.steps}{listed}")


def _fixed_settings(recipe: Recipe) -> bytes:
    """What must stay the same for a run to go on: all but its length and where the data is."""
    free = {"steps": True, "checkpoint_every": True, "datasets": {"__all__": {"path"}}}
    return recipe.model_dump_json(indent=2, exclude=free).encode()  # type: ignore[arg-type]


def _require_new_or_same_run(recipe: Recipe, out: Path) -> None:
    started, has_model = out / RECIPE_FILE, (out / cards.CARD_FILE).exists()
    is_same = started.is_file() and started.read_bytes() == _fixed_settings(recipe)
    can_go_on = is_same and ((out / STATE_FILE).exists() or not has_model)
    if out.exists() and any(out.iterdir()) and not can_go_on:
        raise CellstrataError(
            f"{out} is not empty, and holds no checkpoint of this recipe; choose another with -o."
        )


def _card(
    recipe: Recipe,
    datasets: list[Examples],
    step: int,
    decoding: Decoding,
    scores: dict[str, float],
) -> cards.Card:
    return cards.Card(
        **recipe.model_dump(include={"name", "description", "method", "mpp", "terms"}),
        classes=[cards.ModelClass(name=name) for name in recipe.classes],
        decoding=decoding,
        training_data=[
            cards.TrainingData(
                images=len(dataset.training),
                **dataset.recipe.model_dump(include={"name", "teaches", "credit", "terms"}),
            )
            for dataset in datasets
        ],
        training_steps=step,
        scores=[
            cards.Score(
                data=f"{name} validation", metric="PQ, mean over images", value=round(pq, 3)
            )
            for name, pq in scores.items()
        ],
    )
