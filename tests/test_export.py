import copy
import json

import casadi
import numpy as np
import onnxruntime
import pytest
import sympy
import torch
from test_system import every_operation

import tsfast
from tsfast.export import to_casadi, to_onnx
from tsfast.models import RNNModel, Scaler
from tsfast.pinn import PINC, PIRNN, Rollout


@pytest.fixture
def export(tmp_path):
    def run(model):
        path = tmp_path / "model.onnx"
        to_onnx(model, path)
        assert b"site-packages" not in path.read_bytes()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        metadata = session.get_modelmeta().custom_metadata_map
        return lambda **inputs: session.run(None, inputs), {
            k: json.loads(v) for k, v in metadata.items()
        }

    return run


def test_onnx_surrogate(export, surrogate):
    run, about = export(surrogate)
    u, c = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 1)), np.array([0.2, 0.4])
    states = [np.array([[1.0, 0], [0, 2]])]
    for k in range(1999):
        states += run(x=states[-1], u=u[:, k], u_next=u[:, k + 1], p=c[:, None])
    ours = surrogate.simulate(states[0], u, params={"c": c}, fallback=False)
    np.testing.assert_allclose(np.stack(states, 1), ours, atol=1e-4)
    assert (about["dt"], about["ranges"]["p"], about["channels"]["x"]) == (
        0.1,
        [[0.1, 0.5]],
        ["theta", "omega"],
    )


def test_onnx_rollout_without_conditioning(export):
    rollout = Rollout(PINC(2, 0, 8, 1, seed=0).double(), [(349, 351), (0, 1e-3)], [], 0.1)
    x = np.array([[350.2, 5e-4]])
    np.testing.assert_allclose(
        export(rollout)[0](x=x)[0], rollout(x, np.empty((1, 1, 0)))[:, 0], rtol=1e-6
    )
    assert next(rollout.parameters()).dtype == torch.float64


@pytest.mark.parametrize("rnn_type", ["gru", "lstm"])
def test_onnx_recurrent_model(export, rnn_type):
    model = RNNModel(2, 3, rnn_type, num_layers=2, hidden_size=5, seed=0)
    model.y_scaler = Scaler([1.0, 20, 300], [2.0, 3, 4])
    run, u = export(model)[0], np.random.default_rng(0).normal(size=(4, 500, 2)).astype("f4")
    hidden, outputs = np.zeros((4, 2 if rnn_type == "gru" else 4, 5), "f4"), []
    for row in u.swapaxes(0, 1):
        y, hidden = run(u=row, hidden=hidden)
        outputs.append(y)
    np.testing.assert_allclose(np.stack(outputs, 1), model.simulate(u), atol=1e-4)


def test_onnx_float64_model_keeps_a_large_offset(export):
    model = RNNModel(1, 1, hidden_size=5, seed=0).double()
    model.u_scaler, model.y_scaler = (Scaler([5.4e6 + 0.1], [1.0], torch.float64) for _ in "uy")
    u = np.array([[5.4e6 + 0.7]])
    y, _ = export(model)[0](u=u, hidden=np.zeros((1, 1, 5), "f4"))
    np.testing.assert_allclose(y, model(torch.tensor(u)[None])[0].detach(), rtol=0, atol=1e-5)


def test_onnx_pirnn(export):
    model = PIRNN(1, 2, init_sz=4, hidden_size=6, horizon=10, seed=0).eval()
    rng = np.random.default_rng(0)
    run = export(model)[0]
    u = rng.normal(size=(2, 304, 1)).astype("f4")
    y = rng.normal(size=(2, 4, 2)).astype("f4")
    y[0, 1, 0] = np.nan
    ours = model.forecast(u, y)
    for k in range(0, 300, 10):
        y = np.concatenate([y, *run(u=u[:, k : k + 14], y_past=y[:, -4:])], 1)
    np.testing.assert_allclose(y[:, 4:], ours[:, 4:], atol=1e-4)
    np.testing.assert_allclose(run(u=u[1:, :14], y_past=y[1:, :4])[0], ours[1:, 4:14], atol=1e-4)


def test_onnx_observer_with_missing_readings(export):
    observer, series = tsfast.pretrained("adm1-observer"), tsfast.observer.benchmark_split("val", 2)
    run, about = export(observer)
    y, u = series.measurements[:, :600].copy(), series.noisy_feed[:, :600]
    y[np.random.default_rng(0).random(y.shape) < 0.2] = np.nan
    memory, rows = np.zeros((2, observer.step_module.memory_size), "f4"), []
    for k in range(600):
        *row, memory = run(y=y[:, k], u=u[:, k], memory=memory)
        rows.append(row)
    np.testing.assert_allclose(
        np.transpose(rows, (1, 2, 0, 3)), observer.replay(y, u), rtol=2e-3, atol=1e-9
    )
    assert about["channels"]["y"] == ["Q_gas", "Q_ch4", "Q_co2", "pH", "TS"]


@pytest.mark.parametrize("name", ["ball3d", "euler2d", "oregonator"])
def test_onnx_world_model(export, name):
    world = tsfast.pretrained(name)
    run, about = export(world)
    state, params = world.env.sample(2, split="val", seed=0)
    values = (
        {"params": np.stack([params[k] for k in about["channels"]["params"]], 1).astype("f4")}
        if params
        else {}
    )
    for horizon in (1, 7, 64):
        ours = world.predict(state, horizon, params, fallback=False)
        if factor := about.get("coarse"):
            blocks = state.reshape(2, 4, -1, factor, 128 // factor, factor).mean((3, 5))
            values["coarse"] = world.env.coarsened(factor).advance(blocks, horizon, dtype="f4")
        state, error_map = run(
            state=state.astype("f4"), horizon=np.full(2, horizon, "f4"), **values
        )
        np.testing.assert_allclose(state, ours.state, rtol=1e-3, atol=2e-3)
        np.testing.assert_allclose(error_map, ours.error_map, rtol=1e-2, atol=2e-3)


def test_casadi_surrogate_values_and_jacobians(surrogate):
    model = copy.deepcopy(surrogate).double()
    step, point = to_casadi(model), [np.array(v) for v in ([1.0, -2], [0.5], [-1.0], [0.2])]
    tensors = tuple(map(torch.tensor, point))

    def by_torch(x, *held):
        return model.rollout.transition(x, torch.cat(held))

    np.testing.assert_allclose(step(*point).T, by_torch(*tensors).detach()[None], atol=1e-12)
    for theirs, ours in zip(
        step.jacobian()(*point, 0),
        torch.autograd.functional.jacobian(by_torch, tensors),
        strict=True,
    ):
        np.testing.assert_allclose(theirs, ours, atol=1e-12)
    assert step.name_in() == list(step.ranges) == ["x", "u", "u_next", "p"]
    assert isinstance(step(*(casadi.SX.sym("a", len(v)) for v in point)), casadi.SX)


def test_a_reduced_surrogate_exports_with_its_basis(export, reduced):
    x0 = np.r_[[0.5] * 12, [1.0] * 12]
    u = 1 + 0.02 * np.sin(np.arange(90.0)).reshape(30, 3)
    Da = 0.45
    ours = reduced.simulate(x0, u, params={"Da": Da}, fallback=False)
    run, step, by_onnx = export(reduced)[0], to_casadi(reduced), [x0[None]]
    by_casadi, z = [x0], step.encode(x0)
    for row in u[:-1]:
        by_onnx += run(x=by_onnx[-1], u=row[None], p=np.array([[Da]]))
        by_casadi.append(step(by_casadi[-1], row, Da).full().ravel())
        z = step.advance(z, row, Da)
    np.testing.assert_allclose(np.vstack(by_onnx), ours, atol=1e-5)
    np.testing.assert_allclose(by_casadi, ours, atol=1e-5)
    np.testing.assert_allclose(step.decode(z).T, ours[-1:], atol=1e-5)
    np.testing.assert_allclose(step.observe(z, u[-1], Da).T, reduced.observe(ours[-1:]), atol=1e-5)
    assert list(step.advance.ranges) == ["z", "u", "p"]


def test_casadi_steps_a_system_in_discrete_time():
    system = tsfast.System(lambda x, u, p: {"a": 3.5 * x.a * (1 - x.a)}, {"a": (0, 1)}, dt=2.0)
    step = to_casadi(system)
    assert step.name_out() == ["x_next"] and float(step(0.2, [])) == pytest.approx(0.56)


def test_casadi_system_knows_every_operation():
    names = [f"s{i}" for i in range(len(every_operation(*sympy.symbols("a b"))))]
    system = tsfast.System(
        lambda x, u, p: dict(zip(names, every_operation(x.s0, p.b), strict=True)),
        dict.fromkeys(names, (0, 1)),
        params={"b": 0.5},
    )
    rhs, x = to_casadi(system, params=["b"]), np.full(len(names), 0.63)
    np.testing.assert_allclose(
        rhs(x, [], 0.41).T, system.rhs(x[None], params={"b": 0.41}), rtol=1e-12
    )
    np.testing.assert_allclose(
        rhs.jacobian()(x, [], 0.41, 0)[0], system.jacobian(x, params={"b": 0.41}), rtol=1e-10
    )


def test_other_objects_are_refused(tmp_path):
    with pytest.raises(TypeError, match="got System"):
        to_onnx(tsfast.systems.pendulum(), tmp_path / "model.onnx")
    with pytest.raises(TypeError, match="Surrogate or a System"):
        to_casadi(RNNModel(1, 1))
    with pytest.raises(TypeError, match="params must be a list of parameter names, got 0.2"):
        to_casadi(tsfast.systems.pendulum(), 0.2)
