"""What every model promises: `simulate`, `step` and `observe`, with a System's arguments."""

import inspect
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tsfast
from tsfast.pinn import PIRNN, OutOfRangeWarning, PIRNNLearner
from tsfast.training import RNNLearner

DT, ROWS = 0.1, 14
RECURRENT = ["gru", "lstm", "pirnn", "pirnn-lstm"]
TRAINED = ["surrogate", "surrogate-foh", "rollout", *RECURRENT]
CLOSE = {"rtol": 0, "atol": 2e-5}  # the rounding of a float32 network, over a short run

every_model = pytest.mark.parametrize("case", ["system", *TRAINED], indirect=True)
pytestmark = pytest.mark.filterwarnings("error::tsfast.pinn.OutOfRangeWarning")


@pytest.fixture(scope="module")
def lag():
    """One state and one input, so that scalars are valid arguments."""
    return tsfast.System(
        lambda x, u, p: {"level": u.flow - p.k * x.level},
        {"level": (-2, 2)},
        {"flow": (-1, 1)},
        {"k": 1.0},
        lambda x, u, p: {"reading": 2 * x.level},
    )


@pytest.fixture(scope="module")
def lag_surrogate(lag):
    return tsfast.fit_surrogate(lag, DT, seed=0, steps=200, show_bar=False)


def recurrent(kind, lag):
    u = np.random.default_rng(0).uniform(-1, 1, 40).repeat(10)
    run = tsfast.Record({"flow": u}, {"level": lag.simulate(0, u, DT)[:, 0]}, dt=DT)
    splits = {"train": [run], "valid": [run]}
    dls = tsfast.create_dls(["flow"], ["level"], splits, win_sz=11, n_batches_train=20)
    cell = ("lstm", 2) if "lstm" in kind else ("gru", 1)
    options = {"hidden_size": 5, "seed": 0, "show_bar": False}
    if kind.startswith("pirnn"):
        learner = PIRNNLearner(dls, 3, True, *cell, **options)  # hands over every four steps
    else:
        learner = RNNLearner(dls, *cell, **options)
    learner.fit(1, 0.01)
    return learner.model


@pytest.fixture(scope="module")
def case(request, lag):
    """A model, three starts `[3, n]` for it, three runs of inputs `[3, ROWS, 1]`, and its hold."""
    kind, rng = request.param, np.random.default_rng(1)
    if kind in RECURRENT:
        model = recurrent(kind, lag)
    elif kind == "system":
        model = lag
    else:
        model = request.getfixturevalue("surrogate" if "foh" in kind else "lag_surrogate")
        model = model.rollout if kind == "rollout" else model
    x0 = rng.uniform(-0.3, 0.3, (3, len(model.state_names)))
    x0 = model.initial_state(x0[:, :1]) if isinstance(model, PIRNN) else x0
    hold = "foh" if "foh" in kind or "pirnn" in kind else "zoh"
    return SimpleNamespace(model=model, x0=x0, u=rng.uniform(-1, 1, (3, ROWS, 1)), hold=hold)


def simulate(case, x0, u):
    return case.model.simulate(x0, u, DT, case.hold)


def by_name(names, values):
    return {name: values[..., k] for k, name in reversed(list(enumerate(names)))}


@every_model
@pytest.mark.parametrize("method, n_shared", [("simulate", 5), ("step", 5), ("observe", 3)])
def test_the_arguments_are_those_of_a_system(case, lag, method, n_shared):
    ours, theirs = (inspect.signature(getattr(m, method)).parameters for m in (case.model, lag))
    assert list(ours)[:n_shared] == list(theirs)[:n_shared]


@every_model
def test_a_run_starts_at_x0_and_has_a_row_for_each_input(case):
    x = simulate(case, case.x0, case.u)
    assert isinstance(x, np.ndarray) and x.shape == (3, ROWS, case.x0.shape[1])
    assert_allclose(x[:, 0], case.x0, **CLOSE)
    assert abs(x - simulate(case, case.x0, -case.u))[:, -1].max() > 1e-3
    assert_array_equal(simulate(case, case.x0, case.u[:, :1]), x[:, :1])
    assert case.model.observe(x, case.u).shape == (3, ROWS, len(case.model.output_names))


@every_model
def test_repeated_steps_equal_a_simulation(case):
    states = [case.x0]
    for k in range(ROWS - 1):
        u_next = case.u[:, k + 1] if case.hold == "foh" else None
        states.append(case.model.step(states[-1], case.u[:, k], DT, u_next))
    assert_allclose(np.stack(states, 1), simulate(case, case.x0, case.u), **CLOSE)


@every_model
def test_a_step_holds_its_input_unless_told_the_next(case):
    held = simulate(case, case.x0, case.u[:, [0, 0]])[:, 1]
    assert_allclose(case.model.step(case.x0, case.u[:, 0], DT), held, **CLOSE)


@every_model
def test_one_sample_is_a_row_of_the_batch_and_may_be_shared(case):
    model, x0, u = case.model, case.x0, case.u
    x = simulate(case, x0, u)
    assert_allclose(simulate(case, x0[1], u[1]), x[1], **CLOSE)
    assert_allclose(simulate(case, x0[1], u)[1], x[1], **CLOSE)
    assert_allclose(simulate(case, x0, u[1])[1], x[1], **CLOSE)
    for call in (lambda x, u: model.step(x, u, DT), model.observe):
        batch = call(x0, u[:, 0])
        assert call(x0[1], u[1, 0]).shape == batch.shape[1:]
        assert_allclose(call(x0[1], u[1, 0]), batch[1], **CLOSE)
        assert_allclose(call(x0, u[1, 0])[1], batch[1], **CLOSE)


@every_model
def test_one_channel_needs_no_axis(case):
    model, x0, u = case.model, case.x0[0], case.u[0]
    bare = float(x0[0]) if len(x0) == 1 else list(x0)
    assert_array_equal(simulate(case, bare, list(u[:, 0])), simulate(case, x0, u))
    assert_array_equal(model.step(bare, 0.5, DT), model.step(x0, [0.5], DT))
    assert_array_equal(model.observe(bare, 0.5), model.observe(x0, [0.5]))


@every_model
def test_dicts_go_by_name(case):
    model, x0, u = case.model, case.x0, case.u
    named, now = by_name(model.state_names, x0), by_name(model.input_names, u[:, 0])
    assert_array_equal(simulate(case, named, by_name(model.input_names, u)), simulate(case, x0, u))
    assert_array_equal(model.step(named, now, DT), model.step(x0, u[:, 0], DT))
    assert_array_equal(model.observe(named, now), model.observe(x0, u[:, 0]))
    with pytest.raises(ValueError, match="u has the unknown name 'flw'"):
        simulate(case, x0, {"flw": u[..., 0]})


@every_model
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tensors", ["x", "u", "xu"])
def test_tensors_in_give_tensors_out(case, dtype, tensors):
    model = case.model
    x0 = torch.tensor(case.x0, dtype=dtype) if "x" in tensors else case.x0
    u = torch.tensor(case.u, dtype=dtype) if "u" in tensors else case.u
    for call in (
        lambda x, u: simulate(case, x, u),
        lambda x, u: model.step(x, u[:, 0], DT),
        lambda x, u: model.observe(x, u[:, 0]),
    ):
        assert call(x0, u).dtype == dtype
        assert_allclose(call(x0, u).detach(), call(case.x0, case.u), **CLOSE)


@every_model
def test_bad_arguments_are_named(case):
    model, x0, u = case.model, case.x0, case.u
    for call, message in [
        (lambda: simulate(case, np.zeros((3, 99)), u), "x0 must"),
        (lambda: simulate(case, x0, np.zeros((3, ROWS, 2))), "u must"),
        (lambda: simulate(case, x0, u[:2]), "one batch size"),
        (lambda: simulate(case, x0 * np.nan, u), r"x0\[0, 0\].* is nan"),
        (lambda: simulate(case, x0, u * np.inf), r"u\[0, 0, 0\].* is -?inf"),
        (lambda: model.step(x0, None, DT), "u is missing"),
        (lambda: model.step(x0, u[:, 0], DT, params={"kk": 2}), "params has the unknown name"),
        (lambda: model.simulate(x0, u, DT, "linear"), "hold must"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@every_model
def test_a_loaded_model_gives_the_same_numbers(case, tmp_path):
    tsfast.save(case.model, tmp_path / "model.safetensors")
    loaded, x = tsfast.load(tmp_path / "model.safetensors"), simulate(case, case.x0, case.u)
    assert_array_equal(loaded.simulate(case.x0, case.u, DT, case.hold), x)
    assert_array_equal(loaded.observe(x, case.u), case.model.observe(x, case.u))
    assert loaded.state_names == case.model.state_names


@pytest.mark.parametrize("case", TRAINED, indirect=True)
def test_a_trained_model_knows_its_sample_time_and_hold(case):
    model, x0, u = case.model, case.x0, case.u
    assert_array_equal(model.simulate(x0, u), simulate(case, x0, u))
    for call in (lambda: model.simulate(x0, u, 0.2), lambda: model.step(x0, u[:, 0], 0.2)):
        with pytest.raises(ValueError, match=r"dt must be 0\.1.*got 0\.2"):
            call()
    if model.hold:
        with pytest.raises(ValueError, match=f"hold must be '{model.hold}'"):
            model.simulate(x0, u, hold="foh" if model.hold == "zoh" else "zoh")
    if model.hold == "zoh":
        with pytest.raises(ValueError, match="u_next"):
            model.step(x0, u[:, 0], u_next=u[:, 1])


@pytest.mark.parametrize("case", TRAINED, indirect=True)
def test_a_network_alone_says_when_it_leaves_its_ranges(case):
    model, u = case.model, np.full((2, 1), 5.0)
    alone = {"fallback": False} if hasattr(model, "solver_share") else {}
    for call, inputs in [(model.simulate, u), (model.step, u[0])]:
        with pytest.warns(OutOfRangeWarning, match=f"{model.input_names[0]}.* is 5"):
            call(case.x0[0], inputs, **alone)


@pytest.mark.parametrize("case", ["surrogate", "surrogate-foh"], indirect=True)
def test_a_surrogate_s_step_has_the_solver_behind_it(case):
    model, system = case.model, case.model.system
    changed = {system.param_names[0]: 3.0}
    for u, params in [(5.0, None), (0.5, changed)]:
        x = model.step(case.x0, u, params=params)
        assert model.solver_share == 1
        assert_allclose(x, system.step(case.x0, u, DT, params=params), **CLOSE)
    assert_array_equal(model.observe(x), system.observe(x))


@pytest.mark.parametrize("case", RECURRENT, indirect=True)
def test_observing_the_hidden_states_gives_the_network_s_outputs(case):
    model, u = case.model, case.u
    if isinstance(model, PIRNN):
        y = np.array([[0.1], [np.nan], [0.3]])
        runs = [
            (model.initial_state(0.2), u, model.simulate(0.2, u)),
            (model.initial_state(y, u), u[:, 2:], model.forecast(u, y)[:, 2:]),
        ]
    else:
        runs = [(model.initial_state(), u, model.simulate(u))]
    for x0, inputs, outputs in runs:
        with warnings.catch_warnings(action="error"):
            assert_allclose(model.observe(model.simulate(x0, inputs), inputs), outputs, **CLOSE)
