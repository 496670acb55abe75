"""An ordinary training script, which tests/test_distributed.py runs under torchrun.

Arguments: a folder for the results, and "whole", "killed" or "resumed".
"""

import os
import signal
import sys
from pathlib import Path

import torch

import tsfast
from tsfast.catalog import describe
from tsfast.models import MLP
from tsfast.pinn import CollocationLoss, DampedAnsatzPINN, PhysicsLoss, SurrogatePINNLearner
from tsfast.pinn.pirnn import PIRNNLearner
from tsfast.storage import Saved, write_saved
from tsfast.systems import mass_spring_damper
from tsfast.training import FreshBatches, Learner, Loaders, RNNLearner, fun_rmse, mse

RANK = int(os.environ.get("RANK", "0"))
DATA = Path(__file__).resolve().parents[1] / "test_data" / "pinn"


def draw(generator):
    x = torch.randn(8, 2, generator=generator, dtype=torch.float64)
    return x, x[:, :1] * x[:, 1:]


def regression(train, seed=0, **options):
    valid = [(x, 0.5 * y) for x, y in FreshBatches(draw, 4, seed=2)]
    model = MLP(2, 1, 8, 1, seed=seed).double()
    return Learner(model, Loaders(train, valid), mse, [fun_rmse], grad_clip=0.5, **options)


def fixed_batches():
    batches = list(FreshBatches(draw, 12, seed=1))
    batches[5][0][0, 0] = torch.nan  # only rank 1 meets it
    return batches


def outcome(learner):
    return Saved({"history": learner.history}, dict(learner.model.state_dict()))


def on_fixed_batches():
    learner = regression(fixed_batches(), seed=RANK)
    learner.fit(60, 0.03, patience=3)
    return outcome(learner)


def with_checkpoint(path, kill):
    seen = []

    def watch(pred, target, x):
        seen.append(x.sum().item())
        if kill and RANK == 1 and learner.progress > 0.6:
            os.kill(os.getpid(), signal.SIGKILL)
        return pred.new_zeros(())

    learner = regression(FreshBatches(draw, 5), aux_losses=[watch], show_bar=False)
    learner.seed = 0 if RANK == 0 else learner.seed
    learner.fit_flat_cos(4, 0.03, checkpoint=path)
    return outcome(learner), Saved({"batches": seen})


def every_learner():
    """Nothing here is seeded, so the ranks start from different random numbers."""
    spring, quiet = mass_spring_damper(), {"show_bar": False}
    dls = tsfast.create_dls(["u"], ["x", "v"], DATA, win_sz=20, bs=4, n_batches_train=3)
    physics = [PhysicsLoss(spring), CollocationLoss.from_system(spring)]
    learners = {
        "rnn": RNNLearner(dls, hidden_size=4, metrics=[fun_rmse], **quiet),
        "pirnn": PIRNNLearner(dls, 3, True, hidden_size=4, aux_losses=physics, **quiet),
        "ddpinn": SurrogatePINNLearner(
            DampedAnsatzPINN(2, 1, 2, 8, 1),
            lambda size, rows, device: 2 * torch.rand(size, rows, 4, device=device) - 1,
            lambda x, u, rate: (rate - spring.rhs(x, u)).square().mean(),
            *(spring.state_range, spring.input_range, 0.1),
            **{"steps_per_epoch": 3, "bs": 16, "val_steps": 1, **quiet},
        ),
    }
    for learner in learners.values():
        learner.fit(2)
    small = {"n_scenarios": 32, "n_samples": 32, "hidden_size": 4, "steps": 4, **quiet}
    models = {
        "surrogate": tsfast.fit_surrogate(spring, 0.1, steps=4, step_rtol=1.0, **quiet),
        "observer": tsfast.fit_observer(spring, 0.1, {"x": 0.02}, **small),
        "world": tsfast.fit_world_model(spring, 4, dt=0.1, max_horizon=2, batch_size=8, **quiet),
    }
    trained = {name: outcome(learner) for name, learner in learners.items()}
    return trained | {name: describe(model) for name, model in models.items()}


if __name__ == "__main__":
    folder, mode = Path(sys.argv[1]), sys.argv[2]
    checkpoint = folder / ("whole.safetensors" if mode == "whole" else "broken.safetensors")
    results = dict(
        zip(("fresh", "seen"), with_checkpoint(checkpoint, mode == "killed"), strict=True)
    )
    if mode == "whole":
        results |= {"fixed": on_fixed_batches(), **every_learner()}
    write_saved(folder / f"{mode}-{RANK}.safetensors", "results", Saved(parts=results))
