import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tsfast
from tsfast import systems
from tsfast.pinn import (
    PINC,
    DampedAnsatzPINN,
    OutOfRangeWarning,
    PINCLearner,
    Rollout,
    SurrogatePINNLearner,
)
from tsfast.training import Soap

SAVED = Path(__file__).parents[1] / "test_data/saved/v1"
TORQUE = np.sin(np.arange(60) / 3)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    sizes=st.tuples(
        st.integers(1, 5),
        st.integers(0, 3),
        st.integers(1, 12),
        st.integers(1, 80),
        st.integers(1, 3),
    ),
    kind=st.sampled_from(["ddpinn", "shortcut", "pinc"]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_compiled_and_torch_rollouts_agree(sizes, kind, dtype):
    n, m, _, *body = sizes
    model = (
        PINC(n, m, *body, seed=0)
        if kind == "pinc"
        else DampedAnsatzPINN(*sizes, shortcut=kind == "shortcut", seed=0)
    )
    rollout = Rollout(model.to(dtype), [(-8, 12)] * n, [(0, 2)] * m, t_max=1.0, t_sample=0.05)
    generator = torch.Generator().manual_seed(0)
    x0, cond = (
        torch.rand(shape, dtype=dtype, generator=generator) for shape in [(3, n), (3, 4, m)]
    )
    plain = rollout(x0, cond)
    with torch.no_grad():
        assert rollout.compiles_for(x0, cond) and plain.requires_grad
        torch.testing.assert_close(
            rollout(x0, cond), plain, rtol=0, atol=1000 * torch.finfo(dtype).eps
        )


def test_damping_is_never_negative():
    model = DampedAnsatzPINN(2, 1, seed=0)
    with torch.no_grad():
        model.head.bias.fill_(-3)
    assert (model.coefficients(torch.linspace(-9, 9, 30).reshape(10, 3))[3] >= 0).all()


@pytest.mark.parametrize("device", DEVICES)
def test_the_residual_learner_works_in_float64(device):
    learner = SurrogatePINNLearner(
        DampedAnsatzPINN(1, 1, 2, 16, 1, seed=0).double(),
        lambda bs, n, device: torch.rand(bs, n, 3, device=device) * 2 - 1,
        lambda x, u, dxdt: (dxdt - u + x).square().mean(),
        [(-1, 3)],
        [(0, 2)],
        0.2,
        60,
        128,
        1,
        device,
        show_bar=False,
        seed=0,
    )
    learner.fit_flat_cos(4, 1e-2, pct_start=0.2)
    x = learner.as_rollout(0.1)([0.0], np.ones((20, 1)))
    np.testing.assert_allclose(x[:, 0], 1 - np.exp(-0.1 * np.arange(1, 21)), atol=0.02)


def test_first_order_hold_and_varied_parameters(surrogate):
    params = {"c": [0.15, 0.45]}
    got = surrogate.simulate([1, 0], TORQUE, params=params, fallback=False)
    np.testing.assert_allclose(
        got, surrogate.system.simulate([1, 0], TORQUE, 0.1, "foh", params), atol=0.02
    )
    surrogate.simulate([1, 0], TORQUE, params=params)
    assert surrogate.solver_share < 0.05 and surrogate.report.solver_share < 0.05


@pytest.mark.parametrize(
    "x0, u, params",
    [
        ([1, 0], TORQUE, {"c": 2.0}),
        ([1, 0], TORQUE, {"w2": 5.0}),
        ([1, 0], TORQUE + 4, {}),
        ([40, 0], TORQUE, {}),
    ],
)
def test_the_solver_takes_what_the_network_was_not_trained_for(surrogate, x0, u, params):
    got = surrogate.simulate(x0, u, params=params)
    assert surrogate.solver_share == 1
    np.testing.assert_allclose(got, surrogate.system.simulate(x0, u, 0.1, "foh", params), atol=1e-3)


def test_the_network_alone_says_what_it_cannot_do(surrogate):
    with pytest.warns(OutOfRangeWarning, match="input 'torque' is"):
        surrogate.simulate([0, 0], 3 * TORQUE[:8], fallback=False)
    with pytest.raises(ValueError, match="trained for w2 = 9.81 only"):
        surrogate.simulate([0, 0], TORQUE, params={"w2": 5}, fallback=False)


def test_the_residual_catches_a_damaged_network(surrogate):
    damaged = copy.deepcopy(surrogate)
    with torch.no_grad():
        damaged.rollout.model.head.bias[:4] += 0.5
    got = damaged.simulate([1, 0], TORQUE)
    assert damaged.solver_share > 0.9
    np.testing.assert_allclose(
        got, surrogate.system.simulate([1, 0], TORQUE, 0.1, "foh"), atol=0.02
    )


def test_a_poor_fit_warns_and_stays_right():
    system = systems.duffing()
    with pytest.warns(UserWarning, match="not accurate enough"):
        poor = tsfast.fit_surrogate(system, 0.2, seed=0, steps=5, show_bar=False)
    np.testing.assert_allclose(
        poor.simulate([1, 0], TORQUE), system.simulate([1, 0], TORQUE, 0.2), atol=0.03
    )


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_run_through_network_and_solver_steps(surrogate, device):
    model = copy.deepcopy(surrogate).to(device, torch.float64)
    u = torch.tensor(
        [0.0, 1.0, 3.0, 1.0, 0.5], dtype=torch.float64, device=device, requires_grad=True
    )
    c = torch.tensor([0.2, 0.4], dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda u, c: model.simulate([1, 0], u, params={"c": c}), (u, c), atol=1e-4
    )
    assert model.solver_steps.tolist() == [[False, True, True, False]] * 2


@pytest.mark.filterwarnings("ignore:the network is not accurate")
@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_repeats_the_fit_and_leaves_the_global_generator_alone(device):
    decay, before = (
        tsfast.System(lambda x, u, p: {"a": -x.a, "b": 0}, {"a": (0, 1), "b": (0, 1)}),
        torch.get_rng_state(),
    )
    fits = [
        tsfast.fit_surrogate(decay, 0.1, seed=3, steps=20, device=device, show_bar=False)
        for _ in range(2)
    ]
    assert fits[0].report.step_rmse == pytest.approx(fits[1].report.step_rmse)
    assert fits[0].report.step_rmse["b"] == 0
    assert torch.equal(before, torch.get_rng_state())


def test_ranges_that_cannot_be_solved_are_refused():
    runaway = tsfast.System(lambda x, u, p: {"a": x.a**2}, {"a": (5, 10)})
    with pytest.raises(ValueError, match="cannot be solved over dt"):
        tsfast.fit_surrogate(runaway, 1.0, seed=0)


def test_files_of_format_1_still_open():
    system, surrogate, rollout = (
        tsfast.load(SAVED / f"{kind}.safetensors") for kind in ("system", "surrogate", "rollout")
    )
    truth = systems.pendulum().simulate([1, 0], TORQUE, 0.1, "foh")
    np.testing.assert_allclose(system.simulate([1, 0], TORQUE, 0.1, "foh"), truth, atol=1e-9)
    assert (system.units["theta"], system.output_names) == ("rad", ("angle",))
    got = surrogate.simulate([1, 0], TORQUE)
    np.testing.assert_allclose(got, truth, atol=0.02)
    assert surrogate.solver_share == 0 and surrogate.vary == {"c": (0.1, 0.5)}
    cond = np.c_[TORQUE[:-1], TORQUE[1:], np.full(59, 0.3)]
    np.testing.assert_allclose(rollout([1, 0], cond), got[1:], atol=1e-5)


def test_half_precision_weights_never_reach_the_kernel(surrogate):
    with pytest.raises(TypeError, match="all float32 or all float64"):
        copy.deepcopy(surrogate).half().simulate([1, 0], TORQUE)


def test_a_step_keeps_its_gradients(surrogate):
    model = copy.deepcopy(surrogate).double()
    point = [torch.tensor(v).double().requires_grad_() for v in ([1, 0.5], 0.3, -0.2, 0.2)]
    assert torch.autograd.gradcheck(
        lambda x, u, u_next, c: model.step(x, {"torque": u}, 0.1, u_next, {"c": c}), point
    )
    assert model.solver_share == 0


@pytest.mark.filterwarnings("ignore:the network is not accurate")
@pytest.mark.parametrize("steps", [7, 370])
def test_steps_counts_the_optimiser_s_steps(monkeypatch, steps):
    taken, step = [], Soap.step
    monkeypatch.setattr(Soap, "step", lambda self: taken.append(step(self)))
    tsfast.fit_surrogate(lag(0, 1), 0.1, seed=0, steps=steps, show_bar=False)
    assert len(taken) == steps


def lag(offset, unit):
    """A first-order lag, whose state and input lie within `unit` of `offset`."""
    span = (offset - unit, offset + unit)
    return tsfast.System(lambda x, u, p: {"p": u.supply - x.p}, {"p": span}, {"supply": span})


def lag_error(model, offset, unit):
    """Its largest error on a step response, in `unit`."""
    x = model.simulate(offset - 0.5 * unit, np.full(30, offset + 0.5 * unit))[:, 0]
    return abs((x - offset) / unit - (0.5 - np.exp(-0.1 * np.arange(30)))).max()


UNITS = [(0, 1), (101325, 1), (5.4e6, 5), (0, 1e-9), (0, 1e7)]


@pytest.mark.parametrize("offset, unit", UNITS)
def test_a_surrogate_is_as_good_in_any_unit(offset, unit):
    surrogate = tsfast.fit_surrogate(lag(offset, unit), 0.1, seed=0, steps=250, show_bar=False)
    assert lag_error(surrogate, offset, unit) < 1e-3 and surrogate.solver_share == 0
    assert surrogate.report.step_error < 2e-4


@pytest.mark.parametrize("kind, bound", [("ddpinn", 5e-3), ("pinc", 0.2)])
def test_a_residual_trains_as_well_in_any_unit(kind, bound):
    for offset, unit in UNITS:
        learner_class, model = {
            "ddpinn": (SurrogatePINNLearner, DampedAnsatzPINN(1, 1, 2, 16, 1, seed=0)),
            "pinc": (PINCLearner, PINC(1, 1, 16, 1, seed=0)),
        }[kind]
        learner = learner_class(
            model,
            lambda bs, n, device: torch.rand(bs, n, 3) * 2 - 1,
            lambda x, u, dxdt: (dxdt - (u - x)).square().mean(),
            *[[(offset - unit, offset + unit)]] * 2,
            **dict(t_max=0.1, steps_per_epoch=200, bs=128, val_steps=1, show_bar=False, seed=0),
        )
        learner.fit_flat_cos(2, 1e-2, pct_start=0.2)
        assert lag_error(learner.as_rollout(), offset, unit) < bound, (offset, unit)


def test_a_rollout_keeps_an_offset_when_its_network_is_cast():
    span = [(5.4e6 + 0.1, 5.4e6 + 1.1)]
    rollout = Rollout(DampedAnsatzPINN(1, 0, 2, 8, 1, seed=0).double(), span, [], 0.1, 0.01)
    before = rollout.step(5.4e6 + 0.7)
    np.testing.assert_allclose(rollout.float().step(5.4e6 + 0.7), before, rtol=0, atol=1e-6)
