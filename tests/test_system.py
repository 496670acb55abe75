import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import tsfast
from tsfast import System, systems
from tsfast.engine.emit import compile_rows

BUNDLED = ["mass_spring_damper", "pendulum", "duffing", "mass_chain", "friction_arm"]


@pytest.mark.parametrize("hold", ["zoh", "foh"])
@pytest.mark.parametrize("name", BUNDLED)
def test_every_method_agrees_with_scipy(name, hold):
    system, rng, dt = getattr(systems, name)(), np.random.default_rng(0), 0.02
    x0 = rng.uniform(*system.state_range.T) / 3
    u = rng.uniform(*system.input_range.T, (8, len(system.inputs)))
    expected = [x0]
    for start, end in zip(u, u[1:] if hold == "foh" else u[:-1], strict=False):

        def rhs(t, x, start=start, end=end):
            return system.rhs(x, start + (end - start) * t / dt)

        expected.append(
            solve_ivp(rhs, (0, dt), expected[-1], "LSODA", rtol=1e-10, atol=1e-12).y[:, -1]
        )
    for method in ("auto", "nonstiff", "stiff"):
        got = system.simulate(x0, u, dt, hold, rtol=1e-8, method=method)
        np.testing.assert_allclose(got, expected, atol=1e-6)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), stiffness=st.floats(0, 7), scale=st.floats(-6, 6))
def test_linear_systems_of_any_stiffness_and_units_follow_the_matrix_exponential(
    seed, stiffness, scale
):
    rng, units = np.random.default_rng(seed), 10.0 ** np.array([scale, 0, -scale])
    basis = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    matrix = basis @ np.diag(-np.logspace(0, stiffness, 3)) @ basis.T
    scaled = units[:, None] * matrix / units
    system = System(
        lambda x, u, p: dict(zip("abc", scaled @ list(x), strict=True)),
        states={name: (-size, size) for name, size in zip("abc", units, strict=True)},
    )
    got = system.simulate(units, dt=0.5, n_samples=4, max_steps=2000) / units
    np.testing.assert_allclose(got, [expm(matrix * t).sum(1) for t in (0, 0.5, 1, 1.5)], atol=1e-5)


def test_van_der_pol_passes_through_stiff_and_fast_phases():
    system = System(
        lambda x, u, p: {"x": x.v, "v": 1000 * (1 - x.x**2) * x.v - x.x},
        {"x": (-2, 2), "v": (-5, 5)},
    )
    scipy = solve_ivp(
        lambda t, x: system.rhs(x), (0, 2000), [2, 0], "LSODA", rtol=1e-10, atol=1e-12
    )
    got = system.simulate([2, 0], dt=500.0, n_samples=5, max_steps=5000)[-1]
    np.testing.assert_allclose(got, scipy.y[:, -1], rtol=1e-4)


def every_operation(a, b):
    one_argument = (
        "sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc sec coth"
    )
    return [
        *(getattr(sp, name)(a * b) for name in one_argument.split()),
        *(sp.acosh(1 + a), sp.atan2(a, b), a**b, 2**a, a**1.5, b**-3, (a - b) ** 11, a / b),
        *(abs(a - b), sp.sign(a - b), sp.Heaviside(a - b) * a, sp.floor(5 * a), sp.ceiling(5 * b)),
        *(sp.Max(a, b, 0.5), sp.Min(a, b), sp.Mod(3 * a, b), sp.sqrt(sp.Max(a - b, 0))),
        sp.Piecewise((sp.log(a - b), a > b), (a * b, (a < 0.3) | (b >= 0.8)), (1, True)),
        abs(sp.sqrt(a) - b),
    ]


def test_every_operation_and_its_derivative_in_every_back_end():
    symbols = sp.symbols("a b", real=True)
    expressions = every_operation(*symbols)
    names = [f"s{i}" for i in range(len(expressions))]
    system = System(
        lambda x, u, p: dict(zip(names, every_operation(x.s0, u.b), strict=True)),
        dict.fromkeys(names, (0, 1)),
        {"b": (0, 1)},
    )
    for a, b in np.random.default_rng(0).uniform(0.1, 0.9, (6, 2)):
        x, point = np.full(len(names), a), dict(zip(symbols, (a, b), strict=True))
        expected = [float(e.subs(point)) for e in expressions]
        np.testing.assert_allclose(system.rhs(x, [b]), expected, rtol=1e-12)
        np.testing.assert_allclose(system.rhs(torch.tensor(x), [b]), expected, rtol=1e-12)
        by_a = (system.rhs(x + 1e-6, [b]) - system.rhs(x - 1e-6, [b])) / 2e-6
        by_b = (system.rhs(x, [b + 1e-6]) - system.rhs(x, [b - 1e-6])) / 2e-6
        exact = system.jacobian(x, [b])[:, [0, -1]]
        np.testing.assert_allclose(exact, np.c_[by_a, by_b], rtol=1e-6, atol=1e-8)
        by_x, by_u = torch.autograd.functional.jacobian(
            system.rhs, (torch.tensor(x), torch.tensor([b]))
        )
        np.testing.assert_allclose(np.c_[by_x[:, 0], by_u], exact, rtol=1e-10, atol=1e-12)
    assert "begin{aligned}" in system._repr_latex_()


def test_a_threaded_batch_equals_its_samples(two_threads):
    system, rng = systems.friction_arm(), np.random.default_rng(0)
    x0, u, friction = (
        rng.uniform(-1, 1, (40, 6)),
        rng.uniform(-1, 1, (100, 3)),
        rng.uniform(0, 2, 40),
    )
    batch = system.simulate(x0, u, 0.02, params={"tau_c": friction})
    for i in (0, 17, 39):
        alone = systems.friction_arm().with_params(tau_c=friction[i]).simulate(x0[i], u, 0.02)
        np.testing.assert_array_equal(batch[i], alone)


def test_names_tensors_and_per_sample_parameters():
    system = systems.pendulum()
    expected = system.simulate([1, 2], np.ones((3, 1)), 0.1)
    np.testing.assert_array_equal(
        system.simulate({"omega": 2, "theta": 1}, {"torque": [1, 1, 1]}, 0.1), expected
    )
    np.testing.assert_array_equal(copy.deepcopy(system).step([1, 2], [1], 0.1), expected[1])
    assert system.simulate(torch.tensor([1.0, 2.0]), np.ones(3), 0.1).dtype == torch.float32
    x, c = np.ones((3, 3, 2)), np.array([0.0, 1.0, 2.0])
    for convert in (np.asarray, torch.tensor):
        rates = system.rhs(convert(x), [0], {"c": convert(c)})[..., 1]
        np.testing.assert_allclose(rates, np.broadcast_to(-9.81 * np.sin(1) - c[:, None], (3, 3)))


def test_any_text_is_a_name():
    odd = 'a"); import os #$\\frac{'
    system = System(
        lambda x, u, p: {odd: -p["lambda"] * x[odd]}, {odd: (0, 1)}, params={"lambda": 2}
    )
    assert system.simulate([1], dt=1.0, n_samples=2)[1, 0] == pytest.approx(np.exp(-2), rel=1e-5)
    assert system._repr_latex_().count("$") == 4


@pytest.mark.parametrize(
    "change, message",
    [
        ({"x0": [0]}, "x0 must have shape"),
        ({"x0": {"theta": 0}}, "x0 lacks"),
        ({"u": np.zeros((1, 5))}, "u must have shape"),
        ({"u": None}, "u is missing"),
        ({"u": [0, np.inf]}, r"u\[1, 0\] \(channel 'torque'\)"),
        ({"u": ["a", "b"]}, "u must be an array of real numbers"),
        ({"dt": -1}, "dt must be a positive"),
        ({"dt": None}, "dt must be a positive"),
        ({"hold": "cubic"}, "hold must be one of"),
        ({"params": {"c": np.nan}}, "channel 'c'"),
        ({"x0": np.zeros((2, 2)), "params": {"c": [1, 2, 3]}}, "one batch size"),
        ({"rtol": 0}, "rtol must be"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        systems.pendulum().simulate(**{"x0": [0, 0], "u": np.zeros(5), "dt": 0.1} | change)


@pytest.mark.parametrize(
    "dynamics, states, message",
    [
        (lambda x, u, p: {"a": 1}, {"a": (1, 0)}, r"states\['a'\]"),
        (lambda x, u, p: {"b": 1}, {"a": (0, 1)}, "must return exactly"),
        (lambda x, u, p: [x.a], {"a": (0, 1)}, "must return a dict"),
        (lambda x, u, p: {"a": max(x.a, 0)}, {"a": (0, 1)}, "sympy.Max"),
        (lambda x, u, p: {"a": sp.Symbol("t")}, {"a": (0, 1)}, "'t' is no state"),
        (lambda x, u, p: {"a": sp.gamma(x.a)}, {"a": (0, 1)}, "gamma is not supported"),
        (lambda x, u, p: {"a": "x.a"}, {"a": (0, 1)}, "entry 'a'"),
    ],
)
def test_bad_definitions_are_named(dynamics, states, message):
    with pytest.raises((TypeError, ValueError), match=message):
        System(dynamics, states)


@pytest.mark.parametrize(
    "rate", [lambda a: a**2, lambda a: sp.log(a - 2), lambda a: 1e3 * a, lambda a: -1 / a]
)
def test_a_failing_run_raises_or_is_marked(rate):
    system = System(lambda x, u, p: {"a": rate(x.a)}, {"a": (0, 1)})
    with pytest.raises(RuntimeError, match="the solver failed after row"):
        system.simulate([1], dt=0.4, n_samples=5)
    assert np.isnan(system.simulate([1], dt=0.4, n_samples=5, on_failure="nan")[-1])


def test_the_disk_cache_is_used_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("TSFAST_CACHE", str(tmp_path))

    def evaluate():
        compile_rows.cache_clear()
        assert systems.duffing().rhs([1, 0], [0])[1] == -2
        (file,) = tmp_path.rglob("*.bin")
        return file, file.stat().st_ino, file.read_bytes()

    file, _, code = first = evaluate()
    assert evaluate() == first
    file.write_bytes(code[:100])
    assert evaluate()[2] == code


def test_a_saved_system_and_surrogate_give_the_same_numbers_in_a_new_process(tmp_path, surrogate):
    tsfast.save(surrogate, tmp_path / "surrogate.safetensors")
    tsfast.save(surrogate.system, tmp_path / "system.safetensors")
    program = """import numpy as np, tsfast
surrogate, system = map(tsfast.load, ["surrogate.safetensors", "system.safetensors"])
np.save("x.npy", [surrogate.simulate([1, 0], np.ones(9)), system.simulate([1, 0], np.ones(9), 0.1)])
print(surrogate.report)"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    expected = [
        surrogate.simulate([1, 0], np.ones(9)),
        surrogate.system.simulate([1, 0], np.ones(9), 0.1),
    ]
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), expected)
    assert done.stdout.strip() == repr(surrogate.report)


def test_a_data_frames_row_goes_by_name_and_its_column_by_order():
    system = systems.pendulum()
    log = pd.DataFrame({"omega": 0.0, "theta": 1.0, "torque": [0.5, 0.2, 0]}, index=[*"abc"])
    got = system.simulate(log[["omega", "theta"]].iloc[0], log["torque"], 0.1)
    np.testing.assert_array_equal(got, system.simulate([1, 0], [0.5, 0.2, 0], 0.1))
    with pytest.raises(ValueError, match="unknown name 'Omega'"):
        system.rhs(pd.Series({"Omega": 0.0, "Theta": 1.0}), [0])


def test_a_masked_input_is_missing():
    with pytest.raises(ValueError, match=r"u\[1, 0\] .* is nan"):
        systems.pendulum().simulate([1, 0], np.ma.masked_equal([0, -999, 0], -999), 0.1)


def test_tensors_by_name_give_tensors_and_gradients():
    system, theta = systems.pendulum(), torch.zeros(3, requires_grad=True)
    system.rhs({"omega": 0.0, "theta": theta}, [0])[:, 1].sum().backward()
    np.testing.assert_allclose(theta.grad, -system.params["w2"], rtol=1e-6)
    assert torch.is_tensor(system.simulate({"omega": 0, "theta": theta}, [0, 0], 0.1))


def test_a_monitored_difference_is_not_held_below_its_rounding_error():
    system = System(
        lambda x, u, p: {"a": -x.a, "b": -1.1 * x.b},
        {"a": (0, 1), "b": (0, 1)},
        monitor=lambda x, u, p: {"excess": (x.a - x.b, 1e-6)},
    )
    end = system.simulate([1, 1], dt=1, n_samples=2, rtol=1e-13, max_steps=400)[1]
    np.testing.assert_allclose(end, np.exp([-1, -1.1]), rtol=1e-12)


def test_a_single_input_needs_no_channel_axis():
    system, u = systems.pendulum(), np.linspace(-1, 1, 5)
    x = system.simulate([1, 0], u, 0.1)
    np.testing.assert_array_equal(system.observe(x, u), x[:, :1])
    np.testing.assert_array_equal(system.rhs(x, u), system.rhs(x, u[:, None]))
    np.testing.assert_allclose(system.step(x, u, 0.1)[:-1], x[1:], atol=1e-5)


def test_friction_holds_however_short_the_sample():
    system = System(lambda x, u, p: {"v": 0.1 - sp.sign(x.v)}, {"v": (-2, 2)})
    assert abs(system.simulate([0], dt=1e-4, n_samples=1_000_000)).max() < 1e-8
