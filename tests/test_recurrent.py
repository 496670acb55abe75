"""Recurrent models, their learners and their physics losses."""

import subprocess
import sys
import warnings
from copy import deepcopy
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import tsfast
from tsfast.pinn import CollocationLoss, OutOfRangeWarning, PhysicsLoss
from tsfast.pinn.pirnn import PIRNN, PIRNNLearner
from tsfast.pinn.signals import SIGNAL_TYPES, generate_excitation_signals
from tsfast.systems import mass_spring_damper
from tsfast.training import Loaders, RNNLearner, fun_rmse, mae, mse, zero_loss
from tsfast.tsdata import Record, create_dls

DATA = Path(__file__).resolve().parents[1] / "test_data"
SPRING = mass_spring_damper()
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
repeatable = settings(derandomize=True, deadline=None, max_examples=40)


def spring_data(u=("u",), y=("x", "v"), **options):
    options = {"win_sz": 30, "bs": 8, "n_batches_train": 10, "n_batches_valid": 1} | options
    return create_dls(list(u), list(y), DATA / "pinn", **options)


def pirnn_learner(dls=None, **options):
    options = {"attach_output": True, "hidden_size": 8, "seed": 0, "show_bar": False} | options
    return PIRNNLearner(dls or spring_data(), 4, **options)


def rnn_learner(dls=None, **options):
    return RNNLearner(dls or spring_data(), hidden_size=8, seed=0, show_bar=False, **options)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    "name, amplitude, cycles",
    [
        ("train/trajectory_sine_1hz", 1.0, 1.0),
        ("valid/trajectory_sine_0.5hz", 0.8, 0.5),
        ("test/trajectory_sine_1.5hz", 1.2, 1.5),
        ("train/trajectory_step", 1.5, None),
    ],
)
def test_the_data_files_follow_the_closed_form(name, amplitude, cycles):
    t, poles = np.arange(500) / 100, np.roots([1, 0.1, 1])
    if cycles:
        s, force, since = 2j * np.pi * cycles, -1j * amplitude, t
    else:
        s, force, since = 0, amplitude, (t - 2).clip(0)
    rates = np.array([s, *poles])  # partial fractions of force / ((p - s) (p² + 0.1 p + 1))
    residues = [force / np.prod(rate - np.delete(rates, k)) for k, rate in enumerate(rates)]
    modes = residues * np.exp(rates * since[:, None])
    u = (force * np.exp(s * t)).real * (True if cycles else t >= 2)
    with h5py.File(DATA / "pinn" / f"{name}.h5") as file:
        assert file.attrs["dt"] == 0.01
        for channel, truth in zip("uxv", (u, modes.sum(1).real, (modes @ rates).real), strict=True):
            assert file[channel].dtype == np.float32
            np.testing.assert_allclose(file[channel][:], truth, atol=2e-7)


@repeatable
@given(*[st.integers(1, n) for n in (3, 3, 6, 9, 30)], st.sampled_from(["sequence", "state"]))
def test_the_compiled_pirnn_agrees_with_plain_torch(n_u, n_y, init_sz, horizon, extra, mode):
    fast = PIRNN(n_u - 1, n_y, init_sz, hidden_size=5, horizon=horizon, seed=0)
    with torch.no_grad():
        for param in fast.parameters():
            param.copy_(0.3 * normal(*param.shape))
    x, results = normal(3, init_sz + extra, n_u - 1 + n_y), []
    for model, rows in ((fast, x), (deepcopy(fast).double(), x.double())):
        pred = model(rows, mode)
        grads = torch.autograd.grad(pred.sin().mean(), list(model.parameters()))
        results.append([pred, *grads])
    assert_close(*results, rtol=1e-3, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("options", [{}, {"rnn_type": "lstm"}, {"rnn_layer": 2}])
@pytest.mark.parametrize("attach_output", [True, False])
def test_outputs_after_the_warm_up_cannot_influence_a_prediction(options, attach_output):
    dls = spring_data(u=["u"] if attach_output else ["u", "x", "v"])
    learn = pirnn_learner(dls, attach_output=attach_output, **options)
    learn.fit(1)
    u, y = dls.valid.one_batch()
    pred = learn.predict((u, y))
    assert pred.shape == y.shape and torch.equal(pred[:, :4], y[:, :4])
    for other in (0.0, 1e9, torch.nan):
        u[:, 4:, 1:] = y[:, 4:] = other
        assert torch.equal(learn.predict((u, y)), pred)
    u[:, 0, 1:] = y[:, 0] = 1.0
    assert not torch.equal(learn.predict((u, y))[:, 4:], pred[:, 4:])


def test_later_inputs_cannot_influence_earlier_rows():
    model, u, state = PIRNN(1, 2, 4, horizon=5, seed=0), normal(2, 25, 1), normal(2, 2)
    whole = model(u, init_state=state)
    assert torch.equal(whole[:, 0], state)
    for n_rows in range(1, 25):
        assert_close(model(u[:, :n_rows], init_state=state), whole[:, :n_rows])


def test_state_mode_starts_from_the_last_measurement_or_the_given_state():
    model, x = PIRNN(1, 2, 4, seed=0), normal(2, 20, 3)
    default = model(x, encoder_mode="state")
    assert torch.equal(model(x, encoder_mode="state", init_state=x[:, 3, 1:]), default)
    moved = model(x, encoder_mode="state", init_state=x[:, 3, 1:] + 5)
    assert torch.equal(moved[:, :4], x[:, :4, 1:])
    assert_close(moved[:, 4], x[:, 3, 1:] + 5, rtol=0, atol=0.2)


@pytest.mark.filterwarnings("ignore::tsfast.pinn.OutOfRangeWarning")
def test_the_front_door_takes_names_and_any_batch():
    model, u = pirnn_learner().model, normal(3, 12, 1).numpy()
    runs = model.simulate([0.5, -1], u)
    assert isinstance(runs, np.ndarray) and runs.shape == (3, 12, 2)
    assert_close(model.simulate({"v": -1, "x": 0.5}, {"u": u[1, :, 0]}), runs[1])
    assert_close(model.forecast(u, runs[:, :4]), model.forecast(u, runs))
    assert isinstance(model.forecast(torch.tensor(u[0]), runs[0]), torch.Tensor)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rnn_type", ["gru", "lstm"])
def test_every_learner_improves_in_each_precision_and_place(device, dtype, rnn_type):
    dls, options = spring_data(dtype=dtype), {"rnn_type": rnn_type, "device": device}
    rnn, pirnn = rnn_learner(dls, **options), pirnn_learner(dls, loss_func=zero_loss, **options)
    rnn.aux_losses.append(CollocationLoss(lambda *a: generate_excitation_signals(*a[:2]), SPRING))
    pirnn.aux_losses += [PhysicsLoss(SPRING), CollocationLoss.from_system(SPRING)]
    for learn in (rnn, pirnn):
        learn.fit(2, 0.01)
        assert learn.history[1]["train"] < learn.history[0]["train"]
        assert learn.get_preds()[0].dtype == dtype and learn.device.type == device


def test_missing_measurements_never_reach_a_loss():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(300, 1))
    y = SPRING.simulate([1, 0], u, dt=0.1)
    y[rng.random(y.shape) < 0.4] = np.nan
    run = Record(u={"u": u[:, 0]}, y={"x": y[:, 0], "v": y[:, 1]}, dt=0.1)
    dls = create_dls(["u"], ["x", "v"], {"train": [run], "valid": [run]}, 30, n_batches_train=10)
    learn = pirnn_learner(dls, loss_func=torch.nn.HuberLoss(), metrics=[fun_rmse])
    learn.aux_losses.append(PhysicsLoss(lambda u, pred, ref: (pred - ref).square().mean()))
    learn.fit(2, 0.01)
    first, second = learn.history
    assert first["skipped"] == second["skipped"] == 0 and second["fun_rmse"] < first["fun_rmse"]


def test_a_system_loss_matches_channels_by_name():
    losses = []
    for names in (["x", "v"], ["v", "x"]):
        learn = pirnn_learner(spring_data(y=names))
        loss = PhysicsLoss.from_system(SPRING, hold="foh")
        loss.bind(learn)
        u, y = learn.dls.valid.one_batch()
        losses.append(loss(y, y, u))
        assert loss(y.flip(2), y, u) > 0.1
    assert losses[0] == losses[1] < 1e-8  # straight lines miss the sine by u'' dt² / 12 = 7e-5


def test_plain_loaders_serve_too():
    u, y = 1000 + normal(8, 12, 1), 350 + 20 * normal(8, 12, 2)
    model = rnn_learner(Loaders([(u, y)])).model
    assert_close(model.y_scaler(y).mean((0, 1)), torch.zeros(2), rtol=0, atol=1e-4)
    assert model.ranges["u"] == [[u.min().item(), u.max().item()]]


def test_only_a_new_model_is_rescaled_for_collocation():
    new, trained = pirnn_learner(), pirnn_learner()
    trained.fit(1)
    scale = trained.model.y_scaler.std.clone()
    for learn in (new, trained):
        learn.aux_losses.append(CollocationLoss.from_system(SPRING, output_ranges=[(-9, 9)] * 2))
        learn.fit(1)
    assert torch.equal(trained.model.y_scaler.std, scale) and (new.model.y_scaler.std > 4).all()


@pytest.mark.parametrize("loader_seed", [None, 3])
def test_a_pirnn_resumes_exactly(tmp_path, loader_seed):
    def fit(checkpoint=None, fail_at=2.0):
        def tripwire(pred, target, u):
            if learn.progress > fail_at:
                raise InterruptedError
            return zero_loss(pred, target)

        losses = [CollocationLoss.from_system(SPRING), tripwire]
        learn = pirnn_learner(spring_data(seed=loader_seed), aux_losses=losses)
        learn.fit_flat_cos(3, checkpoint=checkpoint)
        return learn.model.state_dict()

    with pytest.raises(InterruptedError):
        fit(tmp_path / "fit.safetensors", fail_at=0.5)
    assert_close(fit(tmp_path / "fit.safetensors"), fit(), rtol=0, atol=0)


def fit_with(learn, loss):
    learn.aux_losses.append(loss)
    learn.fit(1)


def collocation(**options):
    return CollocationLoss(lambda size, rows, _: torch.zeros(size, rows, 1), SPRING, **options)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: pirnn_learner(attach_output=False), "attach_output=True"),
        (lambda: pirnn_learner(spring_data(win_sz=4)), "init_sz=4 leaves nothing"),
        (lambda: rnn_learner(rnn_type="GRU2"), "rnn_type must be one of"),
        (lambda: PIRNN(1, 2, 4)(normal(1, 3, 3)), "at least 4 rows"),
        (lambda: PIRNN(1, 2, 4)(normal(1, 9, 3), "window"), "encoder_mode"),
        (lambda: PIRNN(1, 2, 4)(normal(1, 9, 3) * torch.nan), r"x\[0, 0, 0\].*nan"),
        (lambda: PIRNN(1, 2, 4).simulate([0, np.nan], np.ones(9)), "'y1'.* is nan"),
        (lambda: PIRNN(1, 2, 4).simulate([0, 0, 0], np.ones(9)), r"x0 must have shape \[2\]"),
        (lambda: PIRNN(1, 2, 4).forecast(np.ones(9), np.ones((3, 2))), "init_sz=4 rows"),
        (lambda: fit_with(pirnn_learner(spring_data(y=["x"])), PhysicsLoss(SPRING)), r"\['v'\]"),
        (lambda: fit_with(rnn_learner(), PhysicsLoss(lambda u, y, ref: y)), "scalar tensor"),
        (lambda: fit_with(rnn_learner(), PhysicsLoss(SPRING, n_inputs=2)), "n_inputs=2"),
        (lambda: collocation(init_mode="state_encoder"), "needs output_ranges"),
        (lambda: collocation(output_ranges=[(1, -1)]), r"output_ranges\[0\]"),
        (lambda: collocation(weight=-1), "weight"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@repeatable
@given(st.sampled_from(SIGNAL_TYPES), st.integers(1, 80), st.floats(1e-4, 1e3), st.integers(0, 99))
def test_signals_keep_within_their_amplitude(kind, n_rows, dt, seed):
    signals = generate_excitation_signals(3, n_rows, 2, dt, signal_types=[kind], seed=seed)
    assert signals.shape == (3, n_rows, 2) and signals.abs().max() <= 2


def test_a_loaded_model_gives_the_same_numbers_in_a_new_process(tmp_path):
    learners = [pirnn_learner(), rnn_learner(spring_data(dtype=torch.float64), rnn_type="lstm")]
    for k, learn in enumerate(learners):
        learn.fit(1)
        tsfast.save(learn.model, tmp_path / f"{k}.safetensors")
    script = (
        "import tsfast; a, b = (tsfast.load(f'{k}.safetensors') for k in (0, 1)); u = [1.0] * 40;"
        "print(a.simulate([1, 0], u).tolist(), b.simulate(u).tolist(), a.y_names, a.dt, a.ranges)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    (a, b), u = (learn.model for learn in learners), [1.0] * 40
    numbers = f"{a.simulate([1, 0], u).tolist()} {b.simulate(u).tolist()}"
    assert run.stdout == f"{numbers} ['x', 'v'] {a.dt} {a.ranges}\n", run.stderr


def test_files_of_format_version_1_still_give_their_numbers():
    rnn, pirnn = (tsfast.load(DATA / f"saved/v1/{kind}.safetensors") for kind in ("rnn", "pirnn"))
    u, warm_up = np.ones(40), [[0.1 * k, 0.5] for k in range(4)]
    np.testing.assert_allclose(rnn.simulate(u)[-1], [0.163175, 0.212716], atol=1e-5)
    np.testing.assert_allclose(pirnn.forecast(u, warm_up)[-1], [0.496368, 0.639721], atol=1e-5)


def test_a_changed_horizon_is_saved():
    model, u = PIRNN(1, 1, 3, hidden_size=4, seed=0), np.sin(np.arange(40))
    model.horizon = 7
    loaded = PIRNN.from_saved(model.to_saved())
    np.testing.assert_array_equal(loaded.simulate(0.5, u), model.simulate([0.5], u))


def lags(offset=0.0, unit=1.0, **options):
    """Two lags in a row, their data and a fresh run. The second is in `unit`, around `offset`."""
    system = tsfast.System(
        lambda x, u, p: {"a": u.u - x.a, "b": offset + unit * x.a - x.b},
        {"a": (-1, 1), "b": (offset - unit, offset + unit)},
        {"u": (-1, 1)},
    )
    u = np.random.default_rng(0).uniform(-1, 1, 120).repeat(10)
    a, b = system.simulate([0, offset], u, 0.2, rtol=1e-12, atol=[1e-9, 1e-9 * unit]).T
    run = Record({"u": u}, {"a": a, "b": b}, dt=0.2)
    splits = {"train": [run[:800]], "valid": [run[800:1000]]}
    return system, create_dls(["u"], ["a", "b"], splits, 20, bs=16, **options), run[1000:]


@pytest.mark.parametrize("loss, physics", [(mse, False), (mae, True), (zero_loss, True)])
@pytest.mark.parametrize(
    "dtype, units",
    [(torch.float32, [(0, 1e-9), (0, 1e6)]), (torch.float64, [(101325, 1), (5.4e6, 5)])],
)
def test_a_pirnn_learns_alike_in_any_unit(loss, physics, dtype, units):
    def errors(offset, unit, **options):
        system, dls, test = lags(offset, unit, n_batches_train=30, **options)
        losses = [PhysicsLoss(system), CollocationLoss.from_system(system)] if physics else []
        learn = pirnn_learner(dls, loss_func=loss, aux_losses=losses)
        learn.fit(1, 0.02)
        return (learn.model.forecast(test.u, test.y) - test.y).std(0) / test.y.std(0)

    expected = errors(0, 1, dtype=dtype)  # each precision draws its own random starts
    assert expected.max() < 0.7  # before training it is 1
    for offset, unit in units:
        np.testing.assert_allclose(errors(offset, unit), expected, rtol=0.01)


@pytest.mark.parametrize("make", [pirnn_learner, rnn_learner])
def test_a_recurrent_model_speaks_up_outside_its_data_and_only_there(make):
    _, dls, test = lags(n_batches_train=50)
    dls.valid = [(3 * u, 3 * y) for u, y in dls.valid]
    learn = make(dls)

    def run(u, y=test.y):
        return learn.model.forecast(u, y) if make is pirnn_learner else learn.model.simulate(u)

    with warnings.catch_warnings(action="error"):
        learn.fit(2, 0.01, restore_best=False)
        run(1.1 * test.u)
    for factor in (2, 8):
        with pytest.warns(OutOfRangeWarning) as caught:
            run(factor * test.u)
        assert str(caught[0].message).startswith("input 'u' is")
    with pytest.warns(OutOfRangeWarning, match="input 'u' is"):
        learn.predict((2 * torch.ones(1, 9, 1), torch.zeros(1, 9, 2)))
    if make is pirnn_learner:
        with pytest.warns(OutOfRangeWarning, match="output 'b' is 2 at row 0"):
            learn.model.simulate([0, 2], np.zeros(5))


@pytest.mark.parametrize("make, mode", [(pirnn_learner, "state_encoder"), (rnn_learner, "none")])
def test_collocation_extends_the_guarded_ranges(make, mode):
    def forces(size, rows, device):
        return 20 * torch.rand(size, rows, 1) - 10

    learn = make()
    fit_with(learn, CollocationLoss(forces, SPRING, init_mode=mode, output_ranges=[(-9, 9)] * 2))
    start = [[8, -8]] if make is pirnn_learner else []
    with warnings.catch_warnings(action="error"):
        learn.model.simulate(*start, np.full(5, 9.0))
    with pytest.warns(OutOfRangeWarning, match="input 'u' is 20"):
        learn.model.simulate(*start, np.full(5, 20.0))


def test_a_channel_that_never_moved_is_known_at_that_value_only():
    u, y = normal(8, 12, 2), torch.full((8, 12, 1), 3.0)
    u[..., 1] = 0.1
    model = rnn_learner(Loaders([(u, y)])).model
    with warnings.catch_warnings(action="error"):
        model.simulate([[0, 0.1]])
    with pytest.warns(OutOfRangeWarning, match="input 'u1' is 0.11"):
        model.simulate([[0, 0.11]])


@pytest.mark.parametrize("init_sz", [1, 3])
def test_a_pirnn_without_inputs_steps_as_it_simulates(init_sz):
    model = PIRNN(0, 2, init_sz, hidden_size=4, horizon=2, seed=0)
    states = [model.initial_state([0.5, -1])]
    for _ in range(9):
        states.append(model.step(states[-1]))
    assert_close(model.observe(states), model.simulate([0.5, -1], n_samples=10), rtol=0, atol=1e-5)
