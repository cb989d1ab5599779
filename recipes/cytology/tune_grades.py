"""Train the network of `pap` on cric's grades without a teacher, as far as a CPU can afford."""

import argparse
from functools import partial
from pathlib import Path
from time import process_time

from learner import Learner, on_device
from train_grades import TEACHER_MIX, Grader, Nuclei, teacher_losses

from cellstrata.training.saving import stored_weights

BATCH = 32


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("work", type=Path)
    arguments.add_argument("--steps", type=int, default=1500)
    options = arguments.parse_args()
    nuclei, network = Nuclei(options.data, options.work), on_device(Grader("student", True))
    losses = partial(teacher_losses, network, nuclei, nuclei.steps(TEACHER_MIX), BATCH)
    learner = Learner([(network, 1e-3)], losses)
    for step in range(options.steps):
        network.train()
        learner.step(step / options.steps)
        if learner.steps % 20 == 0:
            print(f"{learner}; {process_time():.0f} s of processor time", flush=True)
        if learner.steps % 100 == 0 or learner.steps == options.steps:
            (options.work / "student.safetensors").write_bytes(stored_weights(network.state_dict()))
            print(f"AUC on held-out images: {nuclei.held_out_auc(network):.3f}", flush=True)


if __name__ == "__main__":
    main()
