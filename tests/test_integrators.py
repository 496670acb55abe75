"""Each method, alone and in lanes, against closed forms and conservation laws."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import tsfast
from tsfast import System
from tsfast.engine.solver import solver_for
from tsfast.systems import pendulum

# The settings that choose each method, with its order at the ends of a step and between them.
METHODS = {
    "Tsitouras": ({"method": "nonstiff", "rtol": 1e-6}, 5),
    "Rodas5P": ({"method": "stiff", "rtol": 1e-6}, 5),
    "RODAS4": ({"method": "stiff", "rtol": 2e-5}, 4),
}
every_method = pytest.mark.parametrize("name", METHODS)
alone_and_in_lanes = pytest.mark.parametrize("batch", [1, 11])
PENDULUM = pendulum()
ROBERTSON = System(
    lambda x, u, p: {
        "a": 1e4 * x.b * x.c - 0.04 * x.a,
        "b": 0.04 * x.a - 1e4 * x.b * x.c - 3e7 * x.b**2,
        "c": 3e7 * x.b**2,
    },
    states={"a": (0, 1), "b": (0, 4e-5), "c": (0, 1)},
)


def starts(batch):
    return np.random.default_rng(0).uniform(-2, 2, (batch, 2))


@every_method
@alone_and_in_lanes
def test_order_of_convergence(name, batch):
    "x' = -(u + t) x² with the ramp u = 1 + t; a huge atol makes each sample one step."
    settings, order = METHODS[name]
    system = System(lambda x, u, p: {"x": -(u.u + tsfast.t) * x.x**2}, {"x": (0, 2)}, {"u": (0, 3)})
    x0, errors = np.linspace(1, 0.8, batch)[:, None], []
    for n_steps in (32, 64):
        ramp = 1 + np.linspace(0, 1, n_steps + 1)
        x = system.simulate(x0, ramp, 1 / n_steps, "foh", atol=1e3, **settings)
        errors.append(abs(x[:, -1] - 1 / (1 / x0 + 2)).max())
    assert abs(np.log2(errors[0] / errors[1]) - order) < 0.5


@every_method
@alone_and_in_lanes
def test_samples_inside_long_steps_keep_the_energy(name, batch):
    settings, _ = METHODS[name]
    x = PENDULUM.simulate(starts(batch), np.zeros(4000), 0.001, params={"c": 0}, **settings)
    energy = x[..., 1] ** 2 / 2 - 9.81 * np.cos(x[..., 0])
    assert np.ptp(energy, axis=1).max() < 100 * settings["rtol"]


@pytest.mark.parametrize("settings", [{}, {"rtol": 1e-3}, {"rtol": 1e-12}, {"rtol": 1e-14}])
@alone_and_in_lanes
def test_robertson_keeps_its_mass_at_any_tolerance(settings, batch):
    x = ROBERTSON.simulate(np.tile([1.0, 0, 0], (batch, 1)), t=[0, 0.4, 40, 1e11], **settings)
    assert_allclose(x.sum(-1), 1, atol=1e-11)
    published = [0.7158270687193685, 9.185534764557338e-6, 0.2841637457458680]
    assert_allclose(x[-1, 2], published, 10 * settings.get("rtol", 1e-6) + 1e-10)


@pytest.mark.parametrize("rtol", [1e-4, 1e-7])
def test_samples_inside_a_stiff_step_follow_a_slow_forcing(rtol):
    "The ends of such a step are right however long it is (Prothero and Robinson)."
    wave = sympy.sin(tsfast.t)
    system = System(
        lambda x, u, p: {"x": -1e7 * (x.x - wave) + wave.diff(tsfast.t)}, {"x": (-1, 1)}
    )
    times = np.linspace(0, 30, 3000)
    assert_allclose(system.simulate(0, t=times, rtol=rtol)[:, 0], np.sin(times), atol=10 * rtol)


@pytest.mark.parametrize("hold", ["zoh", "foh"])
def test_uneven_samples_with_level_stretches_match_the_matrix_exponential(hold):
    rng, system = np.random.default_rng(1), tsfast.systems.mass_spring_damper()
    times = 1.7e9 + rng.exponential(0.1, (5, 300)).cumsum(1)
    u = np.take_along_axis(rng.normal(size=(5, 300)), (rng.random((5, 300)) < 0.1).cumsum(1), 1)
    x = system.simulate([0.5, 0], u[..., None], hold=hold, t=times)
    matrix = np.array([[0, 1, 0, 0], [-1, -0.1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]])
    for run in (0, 4):
        exact = [[0.5, 0]]
        for dt, level, change in zip(np.diff(times[run]), u[run], np.diff(u[run]), strict=False):
            exact.append(
                (expm(matrix * dt) @ [*exact[-1], level, change / dt * (hold == "foh")])[:2]
            )
        assert_allclose(x[run], exact, atol=3e-6)


def test_bad_times_are_refused_by_name():
    for times, cause in [
        ([0, 1, 1], r"t\[2\] is 1"),
        ([0, 1], "t must have shape"),
        ([0, np.nan, 2], "nan"),
    ]:
        with pytest.raises(ValueError, match=cause):
            PENDULUM.simulate([0, 0], np.zeros(3), t=times)
    with pytest.raises(ValueError, match="not both"):
        PENDULUM.simulate([0, 0], np.zeros(3), 0.1, t=[0, 1, 2])


def mixed_system():
    "Stiff for a large k, with a jump; it blows up for a positive b."
    return System(
        lambda x, u, p: {
            "x": x.v + p.b * x.x**2,
            "v": p.k * (u.u - sympy.sin(x.x) - x.v) - 0.2 * sympy.sign(x.v),
        },
        states={"x": (-3, 3), "v": (-3, 3)},
        inputs={"u": (-1, 1)},
        params={"k": 1.0, "b": 0.0},
    )


def test_each_lane_gives_the_bits_of_a_single_run_whatever_the_others_do(two_threads):
    rng, system = np.random.default_rng(2), mixed_system()
    u = rng.uniform(-1, 1, (21, 30, 1)).repeat(10, 1)
    u[::3] = rng.uniform(-1, 1, (7, 300, 1))
    params = {"k": 10 ** rng.uniform(-1, 6, 21), "b": np.where(np.arange(21) % 5 == 1, 30, 0)}
    x = system.simulate(starts(21), u, 0.05, params=params, on_failure="nan")
    assert_array_equal(np.isnan(x[:, -1, 0]) <= (params["b"] > 0), True)
    assert np.isnan(x[:, -1]).any()
    for k, x0 in enumerate(starts(21)):
        own = {name: values[k] for name, values in params.items()}
        assert_array_equal(x[k], system.simulate(x0, u[k], 0.05, params=own, on_failure="nan"))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("cpu", ["x86-64", "haswell"])
def test_lanes_work_on_plainer_processors(cpu, monkeypatch):
    arguments = starts(9), np.sin(np.arange(60) / 5), 0.05, "zoh", {"k": 10 ** np.linspace(0, 5, 9)}
    expected = mixed_system().simulate(*arguments)
    monkeypatch.setenv("TSFAST_CPU", cpu)
    solver_for.cache_clear()
    assert_allclose(mixed_system().simulate(*arguments), expected, atol=1e-5)
    solver_for.cache_clear()


def heat(side):
    "Conduction with a cubic loss on a square, whose factors fill in."
    cells = [(i, j) for i in range(side) for j in range(side)]

    def dynamics(x, u, p):
        at = dict(zip(cells, x, strict=True))
        near = ((i, j, [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]) for i, j in cells)
        flows = {(i, j): sum(at.get(k, 0) for k in ks) - 4 * at[i, j] for i, j, ks in near}
        return {str(k): side**2 * flows[k] + 20 - at[k] ** 3 for k in cells}

    return System(dynamics, {str(cell): (0, 2) for cell in cells})


@pytest.mark.parametrize(("side", "batch"), [(4, 3), (18, 1)])
def test_large_sparse_systems_match_scipy(side, batch):
    system, times = heat(side), np.linspace(0, 2, 21)
    x0 = np.random.default_rng(3).uniform(0, 2, (batch, side**2))
    exact = solve_ivp(
        lambda t, x: system.rhs(x), (0, 2), x0[-1], "LSODA", times, rtol=1e-9, atol=1e-9
    )
    assert_allclose(system.simulate(x0, t=times)[-1], exact.y.T, atol=1e-5)


def test_a_quick_step_is_the_general_step():
    system = mixed_system()
    for x, u in [([1, 0], 0.5), ((1.0, 0.0), [0.5]), (np.array([1, 0]), np.array([0.5]))]:
        for u_next in (None, 1):
            general = system.step([[1, 0]], [0.5], 0.1, u_next)
            assert general.shape == (1, 2)
            assert_array_equal(system.step(x, u, 0.1, u_next), general[0])
    system.params["k"] = 1e6  # changed in place, and stiff
    for other in (system, copy.deepcopy(system), pickle.loads(pickle.dumps(system))):
        assert_array_equal(other.step([1, 0], 0.5, 0.1), system.simulate([1, 0], [0.5, 0], 0.1)[1])
    for x, u, dt, cause in [
        ([1], 0.5, 0.1, "x0 must have shape"),
        ([1, np.nan], 0.5, 0.1, "'v'. is nan"),
        ([1, 0], np.nan, 0.1, "'u'. is nan"),
        ([1, 0], None, 0.1, "u is missing"),
        ([1, 0], 0.5, 0, "dt must be a positive"),
    ]:
        with pytest.raises(ValueError, match=cause):
            system.step(x, u, dt)


def test_threads_may_step_one_system():
    def run(x):
        for _ in range(300):
            x = PENDULUM.step(x, 0.3, 0.05)
        return x

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(run, starts(8))), [run(x) for x in starts(8)])


def test_machine_code_is_shared_by_parameter_values_and_freed_with_its_system():
    system = System(lambda x, u, p: {"x": -p.k * x.x + 0.123}, {"x": (0, 1)}, params={"k": 1})
    other = system.with_params(k=2)
    system.simulate(1, t=[0, 1])
    assert other.solver is system.solver
    code = weakref.ref(system.solver.native(system.solver.pose(np.ones((1, 1)))))
    del system, other
    solver_for.cache_clear()
    gc.collect()
    assert code() is None


def test_simulating_imports_neither_torch_nor_numba_nor_scipy():
    program = """import sys, tsfast
system = tsfast.systems.pendulum()
system.observe(system.simulate([[1, 0]] * 20, [0, 1, 0], 0.1)), system.step([1, 0], 0, 0.1)
system.linearize([0, 0], 0), tsfast.Table([0, 1], [0, 1]), tsfast.systems.adm1
assert not {"torch", "numba", "scipy", "pandas"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
