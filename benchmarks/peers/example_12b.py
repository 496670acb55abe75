"""Train both models with the settings of example 12b, and print their figures as JSON.

The two libraries share these names, so this one script runs in either environment.
Arguments: the seed, and optionally the PIRNN's number of epochs.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import torch

from tsfast.pinn import CollocationLoss, DampedAnsatzPINN, PhysicsLoss, SurrogatePINNLearner
from tsfast.pinn.differentiation import diff1_forward
from tsfast.pinn.pirnn import PIRNNLearner
from tsfast.pinn.signals import generate_excitation_signals
from tsfast.training import fun_rmse, zero_loss
from tsfast.tsdata import create_dls

DATA = Path(__file__).resolve().parents[2] / "test_data" / "pinn"
DT, WARM_UP, CPU = 0.01, 10, torch.device("cpu")
M, C, K = 1.0, 0.1, 1.0


def ode_residual(state, force, rate):
    position, velocity = state[..., :1], state[..., 1:]
    wanted = torch.cat([velocity, (force - C * velocity - K * position) / M], -1)
    return (rate - wanted).square().mean()


def sampled_residuals(force, states, measured):
    position, velocity = states[..., 0], states[..., 1]
    imbalance = M * diff1_forward(velocity, DT) + C * velocity + K * position - force[..., 0]
    errors = {"physics": imbalance, "derivative": velocity - diff1_forward(position, DT)}
    if measured is not None:
        errors["initial"] = position[:, :WARM_UP] - measured[:, :WARM_UP, 0]
    return {name: (error**2).mean() for name, error in errors.items()}


def timed_fit(learner, n_epoch):
    start = time.process_time()
    learner.fit_flat_cos(n_epoch, 3e-3)
    learner.model.eval()
    return time.process_time() - start


def score(pred, run):
    return (pred - run[:, 1:])[WARM_UP:].square().mean(0).sqrt().tolist()


def ddpinn(run):
    learner = SurrogatePINNLearner(
        DampedAnsatzPINN(2, 1, n_ansatz=20, hidden_size=64, hidden_layer=2),
        lambda size, rows, device: 2 * torch.rand(size, rows, 4, device=device) - 1,
        ode_residual,
        state_range=[(-0.5, 0.5), (-0.7, 0.7)],
        cond_range=[(-1.5, 1.5)],
        t_max=0.1,
        steps_per_epoch=50,
        bs=1024,
        val_steps=8,
        device=CPU,
    )
    seconds = timed_fit(learner, 20)
    with torch.no_grad():
        later = learner.as_rollout(DT)(run[:1, 1:], run[None, :-1, :1])[0]
    return {"seconds": seconds, "rmse": score(torch.cat([run[:1, 1:], later]), run)}


def pirnn(run, n_epoch):
    dls = create_dls(u=["u"], y=["x", "v"], dataset=DATA, win_sz=100, valid_stp_sz=1, bs=32)
    sizes = {"rnn_layer": 1, "hidden_size": 20, "state_encoder_hidden": 32}
    scoring = {"loss_func": zero_loss, "metrics": [fun_rmse]}
    learner = PIRNNLearner(dls, WARM_UP, attach_output=True, rnn_type="gru", **sizes, **scoring)
    weights = {"physics": 1.0, "derivative": 1.0, "initial": 10.0}
    learner.aux_losses += [
        PhysicsLoss(sampled_residuals, loss_weights=weights, n_inputs=1),
        CollocationLoss(
            lambda size, rows, device: generate_excitation_signals(
                size, rows, dt=DT, device=device
            ),
            sampled_residuals,
            weight=0.5,
            init_mode="state_encoder",
            output_ranges=[(-1.0, 1.0), (-2.0, 2.0)],
        ),
    ]
    seconds = timed_fit(learner, n_epoch)
    blind = run.clone()
    blind[WARM_UP:, 1:] = 0
    with torch.no_grad():
        pred = learner.model(blind[None].to(learner.device), encoder_mode="sequence")[0].cpu()
    valid = learner.validate()[1]["fun_rmse"]
    return {"seconds": seconds, "rmse": score(pred, run), "valid": valid}


def main(seed, n_epoch=10):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    with h5py.File(DATA / "test" / "trajectory_sine_1.5hz.h5") as file:
        run = torch.tensor(np.stack([file[name][:] for name in "uxv"], axis=1))
    with contextlib.redirect_stdout(sys.stderr):
        figures = {"DD-PINN": ddpinn(run), "PIRNN": pirnn(run, n_epoch)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
