"""Choose the CPU or a GPU, and load a model for it."""

from pathlib import Path

from cellstrata.api.settings import missing_for_training, require_training_extra
from cellstrata.errors import CellstrataError
from cellstrata.models.model import OnnxModel

DEVICES = ("cpu", "auto", "cuda", "mps")


def chosen_device(wanted: str) -> str:
    """`cpu`, `cuda` or `mps`."""
    if wanted not in DEVICES:
        raise CellstrataError(f"{wanted} is not a device; give --device {', '.join(DEVICES)}.")
    if wanted == "cpu" or (wanted == "auto" and missing_for_training()):
        return "cpu"
    require_training_extra("A GPU")
    from cellstrata.training.accelerated import present_gpus

    gpus = present_gpus()
    if wanted not in ("auto", *gpus):
        raise CellstrataError(f"PyTorch sees no {wanted} device; give --device auto or cpu.")
    return (*gpus, "cpu")[0] if wanted == "auto" else wanted


def load_model(
    folder: Path, device: str, helper_threads: int = 0, accurate: bool = False
) -> OnnxModel:
    model = OnnxModel(folder, helper_threads, accurate)
    if device != "cpu":
        from cellstrata.training.accelerated import networks_on

        model.networks = networks_on(device, folder, model.card)
    return model
