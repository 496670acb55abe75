"""The three compiled solvers in plain NumPy: one state, in float64, as each scheme is stated."""

from math import ceil

import numpy as np

from tsfast.world.envs import ball, euler, oregonator
from tsfast.world.envs.euler import GAMMA
from tsfast.world.envs.oregonator import KAPPA


def _laplacian(u, dx):
    return (sum(np.roll(u, step, axis) for step in (-1, 1) for axis in (0, 1)) - 4 * u) / dx**2


def oregonator_paper(state, frames, eps, f, dx):
    """Strang splitting, with a backward-Euler reaction and forward-Euler diffusion."""
    dt = oregonator.FRAME_DT
    tau, steps = dt / 2, max(1, ceil(dt / (0.1 * dx**2)))

    def react(u0, v0):
        u, v = u0, v0
        for _ in range(8):
            ratio = (u - KAPPA) / (u + KAPPA)
            r1, r2 = u - u0 - tau / eps * (u * (1 - u) - f * v * ratio), v - v0 - tau * (u - v)
            a = 1 - tau / eps * (1 - 2 * u - 2 * KAPPA * f * v / (u + KAPPA) ** 2)
            b = tau / eps * f * ratio
            determinant = a * (1 + tau) + b * tau
            du, dv = (b * r2 - (1 + tau) * r1) / determinant, -(a * r2 + tau * r1) / determinant
            u, v = np.clip(u + du, 0, 1.5), np.clip(v + dv, 0, 2)
            if max(abs(du).max(), abs(dv).max()) < 1e-10:
                break
        return u, v

    u, v = state
    for _ in range(frames):
        u, v = react(u, v)
        for _ in range(steps):
            u = u + dt / steps * _laplacian(u, dx)
        u, v = react(u, v)
    return np.stack([u, v])


def oregonator_accurate(state, frames, eps, f, dx, steps):
    """Third-order diffusion around an implicit–explicit reaction, `steps` times a frame."""
    h, gamma, delta = oregonator.FRAME_DT / steps, 1 - 0.5**0.5, -(8**0.5) / 3

    def diffuse(u, dt):
        return u + dt * _laplacian(u + dt / 2 * _laplacian(u + dt / 3 * _laplacian(u, dx), dx), dx)

    def explicit(y):
        return np.stack([y[0] * (1 - y[0]) / eps, y[0] - y[1]])

    def stage(known):
        """The explicit and implicit slopes at the solution of one implicit stage."""
        a, b = known[0], gamma * h * f * known[1].clip(0) / eps
        middle = (a - b - KAPPA) / 2
        larger = abs(middle) + np.sqrt(middle**2 + KAPPA * (a + b))
        y = np.stack([np.where(middle >= 0, larger, KAPPA * (a + b) / larger), known[1]])
        return explicit(y), (y - known) / (gamma * h)

    y = state.copy()
    for step in range(frames * steps):
        y[0] = diffuse(y[0], h if step % steps else h / 2)
        e0 = explicit(y)
        e1, i1 = stage(y + h * gamma * e0)
        e2, i2 = stage(y + h * (delta * e0 + (1 - delta) * e1 + (1 - gamma) * i1))
        y = (y + h * ((1 - gamma) * (e1 + i1) + gamma * (e2 + i2))).clip(0)
        if (step + 1) % steps == 0:
            y[0] = diffuse(y[0], h / 2)
    return y


def _hll(q, normal):
    """Fluxes between neighbours along axis 1, and the fastest wave speed."""
    w, p = q[normal] / q[0], (GAMMA - 1) * (q[3] - 0.5 * (q[1] ** 2 + q[2] ** 2) / q[0])
    c = np.sqrt(GAMMA * p.clip(1e-8) / q[0].clip(1e-8))
    flux = w * q
    flux[normal] += p
    flux[3] += w * p
    slow, fast = np.minimum((w - c)[:-1], (w - c)[1:]), np.maximum((w + c)[:-1], (w + c)[1:])
    a, b = flux[:, :-1], flux[:, 1:]
    mixed = (fast * a - slow * b + slow * fast * np.diff(q, axis=1)) / (fast - slow + 1e-12)
    return np.where(slow >= 0, a, np.where(fast <= 0, b, mixed)), (abs(w) + c).max()


def euler_hll(state, frames, cfl=0.4):
    """First-order finite volumes with the HLL flux."""
    q, n = state, state.shape[1]
    for _ in range(frames):
        left = euler.FRAME_DT
        while left >= 1e-12 * euler.FRAME_DT:
            (along_x, speed_x), (along_y, speed_y) = _hll(q, 1), _hll(q.swapaxes(1, 2), 2)
            dt = min(cfl / n / (speed_x + speed_y + 1e-12), left)
            net_x, net_y = (np.diff(flux[:, :, 1:-1], axis=1) for flux in (along_x, along_y))
            inner = q[:, 1:-1, 1:-1] - dt * n * (net_x + net_y.swapaxes(1, 2))
            q, left = np.pad(inner, ((0, 0), (1, 1), (1, 1)), mode="edge"), left - dt
    return q


def bouncing_ball(state, frames, restitution, gravity, substeps=50):
    """Semi-implicit Euler steps, with a bounce wherever a wall has been passed."""
    (low, high), dt = np.transpose(ball.LIMITS), ball.FRAME_DT / substeps
    x, v = state[:3], state[3:6]
    for _ in range(frames * substeps):
        v = v + np.array([0, 0, gravity * dt])
        x = x + v * dt
        hit = (x < low) & (v < 0) | (x > high) & (v > 0)
        x, v = np.where(hit, x.clip(low, high), x), np.where(hit, -restitution * v, v)
    return np.concatenate([x, v, state[6:]])
