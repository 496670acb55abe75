"""The peer's side of benchmarks/black_boxes.py: `black_boxes.py FILE.npz ORDER UNITS EPOCHS`.

jax-sysid's residual network from its README, started from its own linear model.
"""

import json
import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import numpy as np
from jax_sysid.models import LinearModel, Model

jax.config.update("jax_enable_x64", True)
WARMUP = 50


@jax.jit
def state_fcn(x, u, params):
    A, B, _, _, W1, W2, W3, b1, b2, *_ = params
    return A @ x + B @ u + W3 @ jax.nn.sigmoid(W1 @ x + W2 @ u + b1) + b2


@jax.jit
def output_fcn(x, u, params):
    _, _, C, D, *_, W4, W5, b3, b4 = params
    return C @ x + D @ u + W5 @ jax.nn.sigmoid(W4 @ x + b3) + b4


def train(model, us, ys, adam_epochs, lbfgs_epochs):
    model.loss(rho_x0=1e-8, rho_th=1e-8)
    model.optimization(adam_epochs=adam_epochs, lbfgs_epochs=lbfgs_epochs, iprint=-1)
    model.fit(*((ys, us) if len(us) > 1 else (ys[0], us[0])))


def fit(us, ys, n, h, epochs):
    m, q, rng = us[0].shape[1], ys[0].shape[1], np.random.default_rng(0)
    np.random.seed(0)
    linear = LinearModel(n, q, m, feedthrough=True)
    train(linear, us, ys, epochs // 5, epochs // 2)
    A, B, C, D = (np.array(matrix) for matrix in linear.ssdata())
    first = (linear.x0 if len(us) == 1 else linear.x0[0], us[0])
    spread = np.array(linear.predict(*first)[1]).std(axis=0)
    A, B, C = A * spread / spread[:, None], B / spread[:, None], C * spread
    W1, W2, W4 = (rng.normal(size=(h, k)) / np.sqrt(k) for k in (n, m, n))
    dynamics = [W1, W2, np.zeros((n, h)), rng.normal(size=h), np.zeros(n)]
    outputs = [W4, np.zeros((q, h)), rng.normal(size=h), np.zeros(q)]
    model = Model(n, q, m, state_fcn=state_fcn, output_fcn=output_fcn)
    model.init(params=[A, B, C, D, *dynamics, *outputs])
    train(model, us, ys, epochs // 5, 2 * epochs)
    return model


def main():
    file, (order, units, epochs) = np.load(sys.argv[1]), map(int, sys.argv[2:])
    us, ys, test_us, test_ys = (
        [file[key] for key in sorted(file) if key.startswith(f"{kind}_")]
        for kind in ("u", "y", "testu", "testy")
    )
    (u0, du), (y0, dy) = ((np.vstack(v).mean(axis=0), np.vstack(v).std(axis=0)) for v in (us, ys))
    began = time.process_time()
    model = fit([(u - u0) / du for u in us], [(y - y0) / dy for y in ys], order, units, epochs)
    seconds, predictions = time.process_time() - began, []
    for u, y in zip(test_us, test_ys, strict=True):
        u, y = (u - u0) / du, (y - y0) / dy
        start = model.learn_x0(u[:WARMUP], y[:WARMUP], rho_x0=1e-3, verbosity=False)
        predictions.append((y0 + dy * np.array(model.predict(start, u)[0])).tolist())
    print("\n" + json.dumps({"seconds": seconds, "predictions": predictions}))


if __name__ == "__main__":
    main()
