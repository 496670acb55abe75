"""The peers' side of benchmarks/surrogates.py: `surrogates.py TASK FILE.npz [SECONDS]`."""

import json
import os
import sys
import time
import timeit

import numpy as np

HALF = np.array([3.2, 8.0])


def least_time(work, repeats=3):
    work()
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))


def make_learner():
    """The recipe of the peer's example 12b, on the pendulum."""
    import torch

    from tsfast.pinn import DampedAnsatzPINN, SurrogatePINNLearner

    torch.set_num_threads(1)

    def residual(x, u, dxdt):
        pull = -9.81 * x[..., 0].sin() - 0.3 * x[..., 1] + u[..., 0]
        return (dxdt - torch.stack([x[..., 1], pull], -1)).square().mean()

    return SurrogatePINNLearner(
        DampedAnsatzPINN(n_state=2, n_cond=1, n_ansatz=20, hidden_size=64, hidden_layer=2),
        lambda bs, n, device: torch.empty(bs, n, 4, device=device).uniform_(-1, 1),
        residual,
        state_range=[(-3.2, 3.2), (-8.0, 8.0)],
        cond_range=[(-2.0, 2.0)],
        t_max=0.1,
        steps_per_epoch=50,
        bs=1024,
        val_steps=8,
        device=torch.device("cpu"),
    )


def rollout(data):
    import torch

    roll, seconds = make_learner().as_rollout(t_sample=0.01), []
    for batch, n_steps in data["sizes"].tolist():
        x0, cond = torch.zeros(batch, 2), torch.zeros(batch, n_steps, 1)
        with torch.no_grad():
            seconds.append(least_time(lambda x0=x0, cond=cond: roll(x0, cond)) / batch / n_steps)
    return seconds


def training(data, seconds):
    import torch

    trial = make_learner()
    per_epoch = least_time(lambda: trial.fit_flat_cos(1, lr=3e-3), 2)
    torch.manual_seed(0)
    learner, start = make_learner(), time.process_time()
    learner.fit_flat_cos(int(1.1 * float(seconds) / per_epoch) + 1, lr=3e-3)
    spent = time.process_time() - start
    x, u = (torch.tensor(data[name], dtype=torch.float32) for name in "xu")
    with torch.no_grad():
        ends = learner.as_rollout(t_sample=0.1)(x, u[:, None])[:, 0].numpy()
    return spent, float(np.sqrt(np.mean(((ends - data["ends"]) / HALF) ** 2)))


def solvers(data):
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    import diffrax
    import jax
    from scipy.integrate import solve_ivp

    jax.config.update("jax_enable_x64", True)
    x0, torques, atol = data["x0"], data["u"], data["atol"]

    def with_scipy():
        def swing(t, x, u):
            return [x[1], -9.81 * np.sin(x[0]) - 0.3 * x[1] + u]

        states = [x0]
        for u in torques[:-1]:
            step = solve_ivp(swing, (0, 0.1), states[-1], args=(u,), rtol=1e-6, atol=atol)
            states.append(step.y[:, -1])
        return np.array(states)

    def swing(t, x, u):
        return jax.numpy.array([x[1], -9.81 * jax.numpy.sin(x[0]) - 0.3 * x[1] + u])

    def advance(x, u):
        control = diffrax.PIDController(rtol=1e-6, atol=float(atol.mean()))
        term, method = diffrax.ODETerm(swing), diffrax.Tsit5()
        solved = diffrax.diffeqsolve(term, method, 0, 0.1, 0.1, x, u, stepsize_controller=control)
        return solved.ys[0], x

    scan = jax.jit(lambda x, u: jax.lax.scan(advance, x, u)[1])
    runs = {"SciPy": with_scipy, "diffrax": lambda: np.asarray(scan(x0, torques))}
    return {
        name: (least_time(run) / len(torques), float(abs(run() - data["truth"]).max()))
        for name, run in runs.items()
    }


task = {"rollout": rollout, "training": training, "solvers": solvers}[sys.argv[1]]
print("\n" + json.dumps(task(np.load(sys.argv[2]), *sys.argv[3:])))
