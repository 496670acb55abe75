"""Learned terms and fitted tables inside known equations."""

import numpy as np
import pytest
import sympy
from scipy.signal import lfilter

import tsfast
from tsfast import Learned, Record, System, Table, fit_parameters
from tsfast.guard import OutOfRangeWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*(residuals|delay).*:UserWarning")


def cart(friction, unit=1.0):
    def motion(x, u, p):
        return {"q": x.v, "v": u.force - p.k * x.q - p.c * x.v - friction(x.v)}

    ranges = (
        {"q": (-2 * unit, 2 * unit), "v": (-3 * unit, 3 * unit)},
        {"force": (-5 * unit, 5 * unit)},
    )
    return System(motion, *ranges, {"k": 4.0, "c": 0.4}, lambda x, u, p: {"q": x.q})


def log(system, seed, noise=0.01, disturbance=0.0, amplitude=3.0, n=900):
    rng = np.random.default_rng(seed)
    force = rng.uniform(-amplitude, amplitude, (n // 15, 1)).repeat(15, axis=0)
    slow = lfilter([0.14], [1, -0.99], rng.normal(size=(n, 1)), axis=0)
    q = system.simulate([0, 0], force + disturbance * slow, 0.05)[:, :1]
    return Record(force, q + rng.normal(0, noise, q.shape), 0.05)


def drag(v):
    return 0.5 * v * abs(v)


DRAGGED, PLAIN = cart(drag), cart(lambda v: 0)
GUESS = cart(Learned("drag")).with_params(k=3.0)


@pytest.fixture(scope="module")
def fit():
    return fit_parameters(GUESS, log(DRAGGED, 0), ["k", "drag"])


def test_a_term_is_found_with_the_constants(fit):
    v, term = np.linspace(-1.5, 1.5, 61), fit.terms["drag"]
    assert abs(fit.params["k"] - 4) < 4 * fit.std["k"] < 0.05
    assert np.abs(term(v) - drag(v)).max() < 0.04
    assert np.mean(np.abs(term(v) - drag(v)) < 3 * term.std(v)) > 0.8
    assert not GUESS.terms["drag"](v).any()


def test_a_term_says_where_the_data_did_not_reach(fit):
    with pytest.warns(OutOfRangeWarning, match="did not reach drag"):
        fit.terms["drag"](5.0)
    with pytest.warns(OutOfRangeWarning, match="did not reach drag"):
        fit.predict(log(DRAGGED, 1, amplitude=12))


def test_a_saved_fit_keeps_its_terms(fit, tmp_path):
    tsfast.save(fit, tmp_path / "fit.safetensors")
    loaded, v = tsfast.load(tmp_path / "fit.safetensors"), np.linspace(-4, 4, 9)
    before, after = fit.terms["drag"], loaded.terms["drag"]
    np.testing.assert_array_equal(after.reached(v), before.reached(v))
    np.testing.assert_array_equal(after.std(v), before.std(v))
    run = log(DRAGGED, 2, amplitude=2)
    np.testing.assert_allclose(loaded.predict(run, band=0.9), fit.predict(run, band=0.9), atol=1e-9)


def test_a_fitted_term_serves_other_equations(fit):
    force = log(DRAGGED, 3, amplitude=2).u
    reused = cart(fit.terms["drag"]).simulate([0, 0], force, 0.05)
    np.testing.assert_allclose(reused, DRAGGED.simulate([0, 0], force, 0.05), atol=0.03)


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_units_and_a_sentinel_do_not_matter(unit):
    run = log(DRAGGED, 0)
    y = run.y * unit
    y[400] = -999 * unit
    with pytest.warns(UserWarning, match="row 400"):
        fit = fit_parameters(
            cart(Learned("drag"), unit), Record(run.u * unit, y, 0.05), ["k", "drag"]
        )
    v = np.linspace(-1.5, 1.5, 61)
    np.testing.assert_allclose(fit.terms["drag"](v * unit) / unit, drag(v), atol=0.04)


@pytest.mark.parametrize("seed, disturbance", [(0, 0.0), (1, 0.3), (2, 0.3), (3, 0.3)])
def test_right_equations_get_no_term(seed, disturbance):
    run = log(PLAIN, seed, disturbance=disturbance)
    fit = fit_parameters(GUESS, run, ["k", "c", "drag"])
    assert fit.params == pytest.approx(fit_parameters(GUESS, run, ["k", "c"]).params)
    assert not fit.terms["drag"](np.linspace(-2, 2, 9)).any()
    assert "does not clearly help" in repr(fit)


def test_a_table_moves_from_its_given_points():
    def tank(valve):
        ranges = {"level": (0, 4)}, {"feed": (0, 2)}
        return System(lambda x, u, p: {"level": u.feed - valve(x.level)}, *ranges)

    rng, points = np.random.default_rng(0), np.linspace(0, 4, 9)
    feed = rng.uniform(0.2, 1.7, (30, 1)).repeat(20, axis=0)
    level = tank(lambda h: 2 * sympy.tanh(h / 2)).simulate([1.0], feed, 0.2)
    run = Record(feed, level + rng.normal(0, 0.01, level.shape), 0.2)
    valve = fit_parameters(tank(Table(points, points / 2, True, "valve")), run).terms["valve"]
    np.testing.assert_allclose(valve.y[1:5], 2 * np.tanh(points[1:5] / 2), atol=0.015)
    assert valve.reached(points).tolist()[1::7] == [True, False]


def test_a_time_limit_leaves_a_usable_fit():
    with pytest.warns(UserWarning) as caught:
        fit = fit_parameters(GUESS, log(DRAGGED, 0), time_limit=1e-6)
    assert any("time limit" in str(warning.message) for warning in caught)
    assert "for lack of time" in repr(fit)
