"""Systems in discrete time, against plain loops and SciPy's own."""

import numpy as np
import pytest
import torch
from scipy import signal
from sympy import Piecewise, sin, sqrt

import tsfast

A, B = np.array([[0.9, 0.2], [-0.2, 0.85]]), np.array([[0.1], [0.5]])
U = np.random.default_rng(0).normal(size=(60, 1))


@pytest.fixture(scope="module")
def linear():
    def advance(x, u, p):
        return dict(zip("ab", tsfast.dense(np.c_[A, B], [*x, p.gain * u.u]), strict=True))

    ranges = {"a": (-5, 5), "b": (-5, 5)}
    outputs = lambda x, u, p: {"y": x.a}  # noqa: E731
    return tsfast.System(advance, ranges, {"u": (-3, 3)}, {"gain": 1.0}, outputs, dt=0.1)


@pytest.mark.parametrize("batch", [1, 5, 70])
def test_a_linear_run_is_scipys(linear, batch):
    starts = np.random.default_rng(1).normal(size=(batch, 2))
    matrices = linear.linearize([0, 0], 0)
    assert np.array_equal(matrices.A, A) and matrices.dt == 0.1
    expected = [signal.dlsim((*matrices, 0.1), U, x0=x0)[2] for x0 in starts]
    np.testing.assert_allclose(linear.simulate(starts, U), expected, atol=1e-13)
    np.testing.assert_allclose(linear.step(starts[0], U[0]), expected[0][1], atol=1e-15)


@pytest.mark.parametrize("hold", ["zoh", "foh"])
def test_rows_may_lie_several_steps_apart(linear, hold):
    rows = np.array([0, 1, 4, 5, 12])
    every = np.arange(13)
    u = U[rows, 0]
    filled = (
        np.interp(every, rows, u) if hold == "foh" else u[rows.searchsorted(every, "right") - 1]
    )
    sparse = linear.simulate([1, 0], u, hold=hold, t=0.1 * rows)
    np.testing.assert_allclose(sparse, linear.simulate([1, 0], filled)[rows], atol=1e-14)


@pytest.mark.parametrize("dt", [0.05, 0.15, 0.01])
def test_another_sample_time_is_refused(linear, dt):
    for call in (linear.simulate, lambda x, u, dt: linear.step(x, u[0], dt)):
        with pytest.raises(ValueError, match="steps of 0.1"):
            call(np.zeros(2), U, dt)


def test_jumps_and_time_act_as_written():
    def advance(x, u, p):
        return {"x": Piecewise((x.x / 2, x.x > 1), (3 * x.x + sin(tsfast.t) ** 2, True))}

    expected = [0.3]
    for k in range(30):
        x = expected[-1]
        expected.append(x / 2 if x > 1 else 3 * x + np.sin(2 + 0.5 * k) ** 2)
    found = tsfast.System(advance, {"x": (0, 4)}, dt=0.5).simulate(0.3, n_samples=31, t0=2.0)
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-9)


def test_leaving_the_domain_is_an_error():
    system = tsfast.System(lambda x, u, p: {"x": sqrt(x.x) - 1}, {"x": (0, 9)}, dt=1)
    with pytest.raises(RuntimeError, match="after row 3"):
        system.simulate(9, n_samples=9)


def test_gradients_equal_those_of_a_torch_loop(linear):
    leaves = [torch.tensor(v, requires_grad=True) for v in (np.ones(2), U, np.array(1.3))]
    x0, u, gain = leaves
    ours = linear.simulate(x0, u, params={"gain": gain}).square().sum()
    x, total = x0, 0
    for row in u:
        x, total = torch.tensor(A) @ x + torch.tensor(B) @ (gain * row), total + x @ x
    for pair in zip(*(torch.autograd.grad(loss, leaves) for loss in (ours, total)), strict=True):
        torch.testing.assert_close(*pair)


def test_it_saves_with_its_step(linear, tmp_path):
    tsfast.save(linear, tmp_path / "system.safetensors")
    loaded = tsfast.load(tmp_path / "system.safetensors")
    assert loaded.dt == 0.1
    assert np.array_equal(loaded.simulate([1, 0], U), linear.simulate([1, 0], U))
