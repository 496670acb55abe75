"The engine: compiled kernels, and the solver against closed forms and SciPy."

import importlib
import sys
from itertools import product

import numba
import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.signal import lfilter
from scipy.special import wrightomega

from tsfast import System


@pytest.fixture
def fresh_import(tmp_path, monkeypatch):
    "Writes the modules of a small package, and imports `outer` as a new process would."
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "kit").mkdir()

    def load(**sources):
        for name, source in sources.items():
            (tmp_path / "kit" / f"{name}.py").write_text(
                f"from tsfast.parallel import kernel\n{source}\n"
            )
        importlib.invalidate_caches()
        for name in [name for name in sys.modules if name.split(".")[0] == "kit"]:
            del sys.modules[name]
        return importlib.import_module("kit.outer").outer

    return load


def test_a_cached_kernel_follows_what_it_takes_from_other_modules(fresh_import):
    sources = {
        "inner": "@kernel\ndef inner(): return 1",
        "middle": "from . import inner\n@kernel\ndef middle(): return inner.inner()",
        "numbers": "K = 100",
        "outer": "from .middle import middle\nfrom .numbers import K\n"
        "@kernel\ndef outer(): return K + middle()",
    }
    assert fresh_import(**sources)() == 101
    again = fresh_import()
    assert again() == 101 and again.stats.cache_hits
    assert fresh_import(inner="@kernel\ndef inner(): return 20")() == 120
    assert fresh_import(numbers="K = 3000")() == 3020


def test_kernels_need_no_cache_folder(fresh_import, tmp_path, monkeypatch):
    blocked = tmp_path / "kit" / "__pycache__"
    blocked.write_text("a file where the folder should be")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for variable in ("XDG_CACHE_HOME", "HOME"):
        monkeypatch.setenv(variable, str(blocked))
    assert fresh_import(outer="@kernel\ndef outer(): return 1")() == 1


STARTS = np.random.default_rng(0).uniform(2, 10, (10, 1))


def runs(system, x0, u=None, end=21, dts=(1, 7), methods=("auto", "stiff"), rtols=(1e-3, 1e-6)):
    "Times, states and rtol under each setting; `u` is a function of time."
    for dt, method, rtol in product(dts, methods, rtols):
        t = np.arange(0.0, end + 1, dt)
        settings = {"n_samples": len(t), "method": method, "rtol": rtol}
        yield t, system.simulate(x0, u and u(t), dt, **settings), rtol


def monod(K, t):
    return K * wrightomega(np.log(STARTS / K) + (STARTS - t) / K)


def hill(K, t):
    line = STARTS - K**2 / STARTS - t
    larger = (abs(line) + np.sqrt(line**2 + 4 * K**2)) / 2
    return np.where(line > 0, larger, K**2 / larger)


UPTAKES = {
    "Monod": (lambda s, K: s / (K + s), monod),
    "Hill": (lambda s, K: s**2 / (K**2 + s**2), hill),
    "negative power": (lambda s, K: 1 / (1 + (s / K) ** -2), hill),
}


@pytest.mark.parametrize("K", [1e-5, 1e-12])
@pytest.mark.parametrize("name", UPTAKES)
def test_uptake_stops_where_its_substrate_runs_out(name, K):
    rate, exact = UPTAKES[name]
    system = System(
        lambda x, u, p: {
            "s": -rate(x.s, p.K),
            "full": rate(3.3 - x.full, p.K),
            "a": -0.25 * rate(x.a - x.b, p.K),
            "b": 0.75 * rate(x.a - x.b, p.K),
        },
        {"s": (0, 10), "full": (-7, 5), "a": (0, 12), "b": (0, 12)},
        params={"K": K},
    )
    for t, x, rtol in runs(system, np.c_[STARTS, 3.3 - STARTS, 1 + STARTS, np.ones(10)]):
        assert x[..., 0].min() >= 0  # the other two are differences, and carry their rounding
        for left in (x[..., 0], 3.3 - x[..., 1], x[..., 2] - x[..., 3]):
            assert left.min() > -4e-15 and abs(left - exact(K, t)).max() < 100 * rtol


def test_the_explicit_method_alone_gets_past_the_end_of_a_substrate():
    system = System(lambda x, u, p: {"s": -x.s / (1e-9 + x.s)}, {"s": (0, 10)})
    for t, x, rtol in runs(system, STARTS, methods=["nonstiff"]):
        assert x.min() >= 0 and abs(x[..., 0] - monod(1e-9, t)).max() < 100 * rtol


@pytest.mark.parametrize("dilution", [0, 0.2])
@pytest.mark.parametrize("name", ["Monod", "Hill"])
def test_a_culture_eats_no_more_than_it_is_given(name, dilution):
    def dynamics(x, u, p):
        growth = x.b * UPTAKES[name][0](x.s, 1e-9)
        return {"s": p.D * (10 - x.s) - 2 * growth, "b": growth - p.D * x.b}

    system = System(dynamics, {"s": (0, 10), "b": (0, 6)}, params={"D": dilution})
    for t, x, rtol in runs(system, [10, 0.1]):
        exact = np.minimum(0.1 * np.exp((1 - dilution) * t), 5 + 0.1 * np.exp(-dilution * t))
        assert x.min() >= 0 and abs(x[:, 1] - exact).max() < 100 * rtol


def test_states_in_fast_exchange_do_not_cross_zero_together():
    system = System(
        lambda x, u, p: {
            "a": 1e6 * (x.b - x.a) - 2 * x.a**2 / (1e-12 + x.a**2),
            "b": 1e6 * (x.a - x.b),
        },
        {"a": (0, 10), "b": (0, 10)},
    )
    for t, x, rtol in runs(system, STARTS.repeat(2, 1)):
        assert x.min() >= 0 and abs(x[..., 1] - hill(1e-6, t)).max() < 100 * rtol


@pytest.mark.parametrize("power, floor", [(0.5, 0), (0.3, 1.3)])
def test_a_tank_drains_to_its_outlet_and_stays(power, floor):
    system = System(lambda x, u, p: {"h": -((x.h - floor) ** power)}, {"h": (0, 12)})
    for t, x, rtol in runs(system, STARTS + floor):
        exact = np.maximum(STARTS ** (1 - power) - (1 - power) * t, 0) ** (1 / (1 - power))
        assert (x[:, -1] == floor).all() and abs(x[..., 0] - floor - exact).max() < 100 * rtol


def test_tanks_in_series_fill_from_empty_and_lose_no_water():
    def dynamics(x, u, p):
        a, b, c = sp.sqrt(x.a), 5 * sp.sqrt(x.b), 2 * sp.sqrt(x.c)
        return {"a": -a, "b": a - b, "c": b - c, "out": c}

    system = System(dynamics, dict.fromkeys(["a", "b", "c", "out"], (0, 10)))
    for _, x, rtol in runs(system, STARTS * [1, 0, 0, 0]):
        assert x.min() >= 0 and abs(x[:, -1] - STARTS * [0, 0, 0, 1]).max() < 10 * rtol


POLES = {
    "simple": lambda a: -1 / a,
    "double, off zero": lambda a: -1 / (a - 1.1) ** 2,
    "weak": lambda a: -1 - 1e-9 / (a - 0.7) ** 2,
    "tangent": lambda a: -1 - 1e-5 * sp.tan(a) ** 2,
    "end of a root": lambda a: -1 - sp.sqrt(a),
}


@pytest.mark.parametrize("method", ["auto", "stiff"])
@pytest.mark.parametrize("name", POLES)
def test_a_pole_in_the_way_is_an_error(name, method):
    system = System(lambda x, u, p: {"a": POLES[name](x.a)}, {"a": (-5, 5)})
    settings = {"method": method, "max_steps": 2000, "on_failure": "nan"}
    assert np.isnan(system.simulate(1.5 + STARTS / 5, dt=1, n_samples=20, **settings)[:, -1]).all()


def test_a_weak_barrier_is_not_passed():
    system = System(lambda x, u, p: {"a": 1e-8 / (x.a - 0.7) - 1}, {"a": (-5, 12)})
    for _, x, rtol in runs(system, STARTS):
        assert x.min() > 0.7 and x[:, -1].max() < 0.7 + rtol


HARMLESS = {
    "sin(x)/x": lambda a: -1 - sp.sin(a) / a,
    "Hodgkin-Huxley": lambda a: -1 - 0.1 * (a + 1.5) / (1 - sp.exp(-a - 1.5)),
    "Langevin": lambda a: sp.coth(a) - 1 / a - 2,
    "branch not in force": lambda a: sp.Piecewise((-1 / a, a > 1), (a - 2, True)),
    "slow passage": lambda a: -1e-3 - a,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_zero_that_the_flow_passes_is_passed(name):
    system = System(lambda x, u, p: {"a": HARMLESS[name](x.a)}, {"a": (0, 10)})
    rate = sp.lambdify(a := sp.Symbol("a"), HARMLESS[name](a), "math")
    exact = solve_ivp(lambda t, x: rate(x[0]), (0, 10), [2.1], rtol=1e-10, atol=1e-12).y[0, -1]
    starts = np.r_[2.1, np.random.default_rng(0).uniform(1, 3, 300)][:, None]
    for method in ("auto", "stiff"):
        x = system.simulate(starts, dt=1, n_samples=11, method=method, max_steps=300)
        assert x[0, -1, 0] == pytest.approx(exact, rel=1e-4) and exact < 0


def test_a_ramp_takes_a_state_out_of_its_range_and_back():
    system = System(lambda x, u, p: {"a": u.r - x.a}, {"a": (0, 1)}, {"r": (-4, 4)})
    t = np.arange(0.0, 12, 3)
    x = system.simulate([0], t - 4, 3, "foh")
    np.testing.assert_allclose(x[:, 0], t - 5 + 5 * np.exp(-t), atol=1e-5)


@pytest.mark.parametrize("centre, half", [(0, 5), (101325, 1), (5.4e6, 5), (1e-9, 1e-12)])
def test_the_tolerance_follows_the_range(centre, half):
    system = System(
        lambda x, u, p: {"a": 5 * (centre + half * u.r - x.a)},
        {"a": (centre - half, centre + half)},
        {"r": (-1, 1)},
    )
    for t, x, rtol in runs(system, [centre], np.sin, dts=[1]):
        exact = lfilter([0, 1 - np.exp(-5)], [1, -np.exp(-5)], np.sin(t))
        assert abs((x[:, 0] - centre) / half - exact).max() < 2 * rtol


@pytest.mark.parametrize("rate, capacity", [(-1, 1), (-4, 1), (0.5, 1), (0.5, 7.3)])
def test_a_state_comes_back_on_time_from_near_zero_or_its_capacity(rate, capacity):
    system = System(
        lambda x, u, p: {"a": u.r * x.a * (1 - x.a / capacity)}, {"a": (0, 10)}, {"r": (-4, 4)}
    )

    def there_and_back(t):
        return np.where(t < 40, rate, -rate)

    for t, x, _ in runs(system, [capacity / 2], there_and_back, 80, (2, 40), rtols=[1e-6]):
        exact = capacity / (1 + np.exp(-rate * (40 - abs(t - 40))))
        np.testing.assert_allclose(x[:, 0], exact, rtol=1e-3)


def test_states_that_live_off_each_other_come_back_on_time():
    system = System(
        lambda x, u, p: {"S": -u.b * x.S * x.I, "E": u.b * x.S * x.I - x.E, "I": x.E - 0.8 * x.I},
        dict.fromkeys("SEI", (0, 1)),
        {"b": (0, 3)},
    )
    x = exact = [0.99, 1e-3, 1e-2]
    for contact in [0] * 6 + [3] * 7:
        tight = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-100, "args": (contact,)}
        exact = solve_ivp(lambda t, x, b: system.rhs(x, [b]), (0, 10), exact, **tight).y[:, -1]
        np.testing.assert_allclose(x := system.step(x, [contact], 10), exact, rtol=1e-3)


def test_only_states_that_can_grow_back_are_followed_below_atol():
    system = System(
        lambda x, u, p: {"lag": -p.k * x.lag, "pest": u.r * x.pest},
        {"lag": (0, 1), "pest": (0, 1)},
        {"r": (-60, 1)},
        {"k": 60},
    )
    lag, _ = system.step([1, 0], [-60], 1, method="stiff")
    _, pest = system.step([0, 1], [-60], 1, method="stiff")
    _, ignored = system.step([0, 1], [-60], 1, method="stiff", atol=5e-10)
    for left_to_atol in (lag, ignored):
        assert 0 <= left_to_atol < 1e-9 and abs(left_to_atol / np.exp(-60) - 1) > 0.5
    assert abs(pest / np.exp(-60) - 1) < 1e-3


@pytest.mark.parametrize("rtol", [1e-3, 1e-6])
def test_a_narrow_crest_of_a_surface_is_no_boundary(rtol):
    system = System(
        lambda x, u, p: {"s": 1, "a": sp.tanh(sp.sin(25 * x.s) - 0.9999)},
        {"s": (0, 10), "a": (-10, 0)},
    )
    x = system.simulate(STARTS * [0.1, 0], dt=0.01, n_samples=1000, rtol=rtol)
    np.testing.assert_allclose(x[:, -1, 0], 0.1 * STARTS[:, 0] + 9.99, rtol=1e-12)
