"""The peers' side of benchmarks/filter_speed.py: `filter_speed.py PLANT LOG.npz`."""

import json
import math
import os
import sys
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512"
sys.path.append(str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import numpy as np
from dynamax import nonlinear_gaussian_ssm as ssm
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from peers.filter_cases import ALPHA, BETA, DT, KAPPA, N_LIVE, NOISE, P0, PLANTS, Q, least, timed


def rk4(rates, x):
    k1 = rates(x)
    k2 = rates(x + DT / 2 * k1)
    k3 = rates(x + DT / 2 * k2)
    return x + DT / 6 * (k1 + 2 * (k2 + k3) + rates(x + DT * k3))


def dynamax(plant, y, u, extended):
    n, q = len(plant.x0), y.shape[1]
    params = ssm.ParamsNLGSSM(
        jnp.array(plant.x0, float),
        P0 * jnp.eye(n),
        lambda x, u: rk4(lambda x: jnp.stack(plant.rates(jnp, x, u[0])), x),
        Q * DT * jnp.eye(n),
        lambda x, u: jnp.stack(plant.readings(jnp, x)),
        NOISE**2 * jnp.eye(q),
    )
    wanted = ["filtered_means", "filtered_covariances"]

    @jax.jit
    def run(y, u):
        if extended:
            found = ssm.extended_kalman_filter(params, y, u, output_fields=wanted)
        else:
            points = ssm.UKFHyperParams(ALPHA, BETA, KAPPA)
            found = ssm.unscented_kalman_filter(params, y, points, u, wanted)
        variances = jnp.diagonal(found.filtered_covariances, axis1=1, axis2=2)
        return found.filtered_means, jnp.sqrt(variances)

    log = jnp.array(y), jnp.array(np.roll(u, 1, 0))  # its input acts before a sample, ours after
    first = timed(lambda: jax.block_until_ready(run(*log)))[1]
    (states, _), seconds = least(lambda: jax.block_until_ready(run(*log)))
    return {"first": first, "step": seconds / len(y), "states": np.array(states).tolist()}


def filterpy(plant, y, u):
    n, q = len(plant.x0), y.shape[1]

    def move(x, dt, u):
        return rk4(lambda x: np.array(plant.rates(math, x.tolist(), u)), x)

    def read(x):
        return np.array(plant.readings(math, x.tolist()))

    def run():
        points = MerweScaledSigmaPoints(n, ALPHA, BETA, KAPPA)
        ukf = UnscentedKalmanFilter(n, q, DT, read, move, points)
        ukf.x, ukf.P = np.array(plant.x0, float), P0 * np.eye(n)
        ukf.Q, ukf.R = Q * DT * np.eye(n), NOISE**2 * np.eye(q)
        states = [ukf.x]
        for y_k, u_k in zip(y[1:N_LIVE], u[:, 0].tolist(), strict=False):
            ukf.predict(u=u_k)
            ukf.update(y_k)
            states.append(ukf.x.copy())
        return states

    states, seconds = least(run, 3)
    return {"step": seconds / (N_LIVE - 1), "states": np.array(states).tolist()}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    plant, log = PLANTS[sys.argv[1]], np.load(sys.argv[2])
    y, u = log["y"], log["u"]
    found = {"ukf": dynamax(plant, y, u, False), "ekf": dynamax(plant, y, u, True)}
    print(json.dumps(found | {"filterpy": filterpy(plant, y, u)}))
