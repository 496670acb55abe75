"""Operator inference for benchmarks/large_surrogates.py: `large_surrogates.py FOLDER`."""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import opinf

warnings.simplefilter("ignore")
folder, began = Path(sys.argv[1]), time.process_time()
data = dict(np.load(folder / "data.npz"))
axes = np.linalg.svd(data["z"], full_matrices=False)[2]  # so that the leading modes come first
for name in ("z", "z_next", "valid", "starts"):
    data[name] = data[name] @ axes.T
z, z_next, inputs = data["z"], data["z_next"], data["inputs"]
(_, n_modes), m = z.shape, inputs.shape[1]


def free_runs(model, starts, runs_inputs):
    r, states = model.state_dimension, np.zeros((*runs_inputs.shape[:2], n_modes))
    for run, start, u in zip(states, starts, runs_inputs, strict=True):
        run[:, :r] = model.predict(start[:r], len(u), u[:-1].T).T
    return states


tried = []
for r in sorted({min(r, n_modes) for r in (8, 12, 20, 40)}):
    quadratic = "cAHBGN" if (r + m) ** 2 < 2000 else "cAHB"
    for operators in ("cAB", quadratic):
        model = opinf.models.DiscreteModel(operators, solver=opinf.lstsq.L2Solver(1e-4))
        model.fit(z[:, :r].T, z_next[:, :r].T, inputs.T)
        for regularizer in (1e-4, 1e-2, 1e-1, 1, 10) if operators == quadratic else (1e-4,):
            model.solver.regularizer = regularizer
            model.refit()
            miss = free_runs(model, data["valid"][:, 0], data["valid_inputs"]) - data["valid"]
            error = np.nan_to_num(np.sqrt((miss**2).sum(-1).mean()), nan=np.inf)
            tried.append((error, r, operators, regularizer, model))

_, r, operators, regularizer, model = min(tried, key=lambda row: row[0])
model.solver.regularizer = regularizer
model.refit()
seconds = time.process_time() - began
np.save(folder / "runs.npy", free_runs(model, data["starts"], data["test_inputs"]) @ axes)
print("\n" + json.dumps({"modes": r, "operators": operators, "seconds": seconds}))
