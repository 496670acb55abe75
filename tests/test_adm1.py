"""The digester against PyADM1ODE's reference data, against SciPy, and against itself."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import tsfast
from tsfast.observer import Adm1TorchParams, quasi_steady_gas
from tsfast.observer.digester.benchmark import MODES, benchmark_split, generate_benchmark
from tsfast.systems import Substrate, adm1, nominal_feed, operating_point
from tsfast.systems.digester.constants import INOCULUM, KINETIC_NAMES, LIQUID_NAMES, SUBSTRATES
from tsfast.systems.digester.equations import net_charge

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "data" / "adm1" / "reference.h5"
PLANT = adm1("pyadm1ode")


@pytest.fixture(scope="module")
def reference():
    if not REFERENCE.exists():
        pytest.skip("PyADM1ODE's reference data are not beside this checkout")
    with h5py.File(REFERENCE) as file:
        yield file


def kinetics(group):
    return dict(zip(KINETIC_NAMES, group["kinetic"][:].T, strict=True))


@pytest.mark.recordings
def test_names_and_nominal_kinetics_match_the_reference(reference):
    ours = {"state": PLANT.state_names, "output": PLANT.output_names, "kinetic": KINETIC_NAMES}
    for kind, names in ours.items():
        assert tuple(reference.attrs[f"{kind}_names"]) == names
    assert_allclose([PLANT.params[k] for k in KINETIC_NAMES], reference["kinetic_nominal"], 1e-12)
    assert_allclose(operating_point(PLANT), reference["operating_point/x"], 1e-5)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
@pytest.mark.recordings
def test_equations_match_the_reference_points(reference, convert):
    points = reference["points"]
    x, feed = convert(points["x"][:]), points["feed"][:]
    error = np.asarray(PLANT.rhs(x, feed, kinetics(points))) - points["rhs"]
    assert (np.abs(error) <= 1e-9 * points["rhs_scale"][:]).all()
    assert_allclose(PLANT.observe(x), points["outputs"], 1e-9)


@pytest.mark.recordings
def test_the_inflow_and_the_settled_gas_match_the_reference_points(reference):
    points = reference["points"]
    x = torch.tensor(points["x"][:])
    params = Adm1TorchParams.from_adm1(PLANT, points["feed"][:])
    assert_allclose(params.q_ad, points["q_ad"], 1e-10)
    pressures, flows = quasi_steady_gas(x, PLANT.params)
    assert_allclose(pressures, points["quasi_steady_pressures"])
    assert_allclose(flows, points["quasi_steady_flows"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.recordings
def test_default_solver_settings_match_the_reference_series(reference, mode):
    series = reference["series"][mode]
    warmup = np.vstack([series["warmup_feed"], series["feed"][0]])
    start = PLANT.simulate(INOCULUM, warmup, 1.0, params=kinetics(series))[-1]
    states = PLANT.simulate(start, series["feed"][:], 1 / 24, params=kinetics(series))
    assert_allclose(states, series["states"], 1e-4)
    assert_allclose(PLANT.observe(states), series["outputs"], 1e-4)


# At 20 °C the liquid is close to neutral, where the net charge changes its sign.
@pytest.mark.parametrize(
    ("variant", "temperature"), [("balanced", 311.15), ("pyadm1ode", 311.15), ("balanced", 293.15)]
)
def test_a_load_step_agrees_with_scipy(variant, temperature):
    plant = adm1(variant, temperature=temperature)
    x0, feed = operating_point(plant), 3 * nominal_feed(plant)
    exact = solve_ivp(
        lambda t, x: plant.rhs(x, feed),
        (0, 5),
        x0,
        "BDF",
        jac=lambda t, x: plant.jacobian(x, feed)[:, :41],
        rtol=1e-9,
        atol=1e-14,
    ).y[:, -1]
    ours = plant.simulate(x0, np.tile(feed, (121, 1)), 1 / 24)[-1]
    assert_allclose(ours, exact, 1e-5)
    assert_allclose(plant.observe(ours), plant.observe(exact), 1e-4)


def test_twice_the_plant_makes_twice_the_gas():
    small, large = adm1(), adm1(V_liq=2400)
    ratio = large.observe(operating_point(large)) / small.observe(operating_point(small))
    assert_allclose(ratio, [2, 2, 2, 1, 1, 1, 1], 1e-5)


def test_an_own_substrate_mixes_in_as_a_stirred_tank_should(tmp_path):
    brine = Substrate("salt water, $5", 1250, {"S_cation": 0.1, "S_anion": 0.1})
    tsfast.save(adm1(V_liq=100, substrates=[brine]), tmp_path / "plant.safetensors")
    plant = tsfast.load(tmp_path / "plant.safetensors")
    x0 = np.array(INOCULUM)
    x0[12:29] = 0  # no solids or microbes, so nothing shrinks
    cation = plant.simulate(x0, {"salt water, $5": np.full(11, 12.5)}, dt=1.0)[:, 29]
    assert_allclose(cation, 0.1 + (x0[29] - 0.1) * np.exp(-0.1 * np.arange(11)), 1e-5)


@given(st.integers(0, 2**31), st.floats(0, 1.5))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_any_coordinates_give_a_state_with_their_ph_and_gas_flow(seed, spread):
    centre = PLANT.encode(torch.tensor(operating_point(PLANT)))[:37]
    z = centre + spread * torch.tensor(np.random.default_rng(seed).uniform(-1, 1, (20, 37)))
    x = PLANT.decode(z)
    assert (x[:, np.arange(41) != 30] >= 0).all()  # all but S_anion
    assert_allclose(PLANT.observe(x.numpy())[:, 3], z[:, 35], atol=1e-8)
    settled = quasi_steady_gas(x, PLANT.params)[1]
    assert_allclose(PLANT.observe(x.numpy())[:, :3], settled, 5e-3)
    assert_allclose(PLANT.decode(PLANT.encode(x)), x, 1e-6, 1e-15)


def test_benchmark_series_show_their_modes_and_follow_their_kinetics():
    series = benchmark_split("train", 8)
    assert list(series.modes) == [*MODES, *MODES]
    ratio = series.outputs[..., 5] / series.outputs[..., 6]
    assert ratio.max() <= 1.5 and ratio[1::4].max() <= 0.35 and ratio[2::4].min() >= 0.4
    assert ratio[::4, 0].max() <= 0.2 and ratio[::4, -1].min() >= 0.6
    assert ratio[3::4, 0].max() <= 0.2 and ratio[3::4, -1].min() >= 0.4
    factors = zip(KINETIC_NAMES, series.kinetic_factors.T, strict=True)
    params = {name: PLANT.params[name] * factor for name, factor in factors}
    again = PLANT.simulate(series.states[:, 0], series.feed, 1 / 24, params=params)
    assert_allclose(series.states, again, 1e-3)
    assert not np.allclose(series.kinetic_factors[0], generate_benchmark(1, 1).kinetic_factors)


@given(*[st.floats(0, 1)] * 7, st.none() | st.floats(1, 400))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_any_analysis_keeps_cod_nitrogen_and_charge(dry, burnt, a, b, c, nitrogen, acid, methane):
    solids, volatile = 100 * dry, 2 + 98 * burnt
    protein, fat, fibre, rest = volatile * np.diff([0, *sorted([a, b, c]), 1])
    report = solids, volatile, protein, fat, fibre, 8 * nitrogen
    feed = Substrate.from_analysis("feed", *report, acids=20 * acid, methane_yield=methane)
    tonne = {k: feed.influent.get(k, 0) * 1000 / feed.density for k in LIQUID_NAMES}
    cod = solids / 10 * (1.184 * (fibre + rest) + 1.504 * protein + 2.9 * fat)
    assert_allclose(sum(v for k, v in tonne.items() if k[0] == "X"), cod, 1e-9, 1e-9)
    assert_allclose([tonne["S_ac"], 14 * tonne["S_nh4"]], [64 / 3 * acid, 8 * nitrogen], 0, 1e-9)
    assert abs(net_charge(SimpleNamespace(**tonne))) < 1e-12
    released = 14 * PLANT.params["N_aa"] * (tonne["X_PS_pr"] + tonne["X_PF_pr"])
    found = solids * protein / 10 / 6.25
    assert released <= 1.001 * found + 1e-9
    if methane is None:
        assert released >= (0.999 if volatile >= 88 else 0.666) * found - 1e-9
    elif methane < 385:
        usable = 0.93 * 350 * (cod - tonne["X_I"])
        assert_allclose(usable, methane * solids * volatile / 10, 1e-6, 1e-6)


def test_a_strength_acts_as_a_diluted_substrate_does():
    weak = [
        Substrate(s.name, s.density, {k: 0.8 * c for k, c in s.influent.items()})
        for s in SUBSTRATES[:1]
    ]
    x, feed = operating_point(PLANT), nominal_feed(PLANT)
    diluted = adm1("pyadm1ode", substrates=[*weak, *SUBSTRATES[1:]]).rhs(x, feed)
    assert_allclose(PLANT.rhs(x, feed, {"strength_maize_silage": 0.8}), diluted, 1e-9, 1e-9)


@pytest.mark.parametrize("temperature", [293.15, 328.15])
@pytest.mark.parametrize("feed", [None, [0, 8, 0, 25, 0]])
def test_scenarios_start_from_living_plants(temperature, feed):
    plant = adm1(temperature=temperature, feed=feed)
    x0, u, params = plant.scenarios(40, np.random.default_rng(0))
    gas, _, _, pH, _, acids, alkalinity = plant.observe(x0).T
    assert gas.min() > 0 and 6 < pH.min() and pH.max() < 8.3 and (acids < 1.5 * alkalinity).all()
    assert 0.05 < np.log(params["strength_slurry"]).std() < 0.2
    assert (u >= 0).all() and (u <= plant.input_range[:, 1]).all()
    if feed:
        assert_allclose(np.median(u[:, 0], 0), feed, 0.3, 0.1)
