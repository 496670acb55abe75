"""Systems and fits as C, as FMUs and for CasADi, held to Python's results."""

import ctypes
import subprocess
import warnings
import zipfile

import casadi
import fmpy
import numpy as np
import pytest
import sympy
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import FMU2Slave
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose, assert_array_equal
from sympy import Max, Piecewise, exp, sign, sin, sqrt

import tsfast
from tsfast import Learned, Record, System, Table, t
from tsfast.export import to_c, to_casadi, to_fmu
from tsfast.export.c_files import STRICT, find_compiler, write_files
from tsfast.export.c_system import describe_system
from tsfast.systems import adm1, pendulum
from tsfast.systems.fitting.delays import delayed, shifted

QUICK = (*STRICT, "-O0")  # the optimiser's own warnings are looked for on a few systems only
CURVE = Table([-1, 0, 0.3, 1], [0, 1, 0.2, 2], smooth=True)
WIDE = (-2, 2)


def functions(x, u, p):
    names = "sin cos tan asin acos atan sinh cosh tanh asinh atanh erf exp log sqrt floor Abs"
    values = {name: getattr(sympy, name)(0.5 + 0.1 * x.a) for name in names.split()}
    return values | {"pow": (3 + x.a) ** p.k, "atan2": sympy.atan2(x.a, u.u), "t": CURVE(sin(t))}


SYSTEMS = {
    "pendulum": pendulum,
    "stiff": lambda: System(
        lambda x, u, p: {
            "a": 1e4 * x.b * x.c - 0.04 * x.a,
            "b": 0.04 * x.a - 1e4 * x.b * x.c - 3e7 * x.b**2,
            "c": 3e7 * x.b**2,
        },
        {"a": (0, 1), "b": (0, 4e-5), "c": (0, 1)},
    ),
    "friction": lambda: System(
        lambda x, u, p: {"q": x.v, "v": u.force - x.q - 0.5 * sign(x.v)},
        {"q": WIDE, "v": WIDE},
        {"force": (-1, 1)},
    ),
    "tank": lambda: System(
        lambda x, u, p: {"h": Max(u.q, 0) - 4 * sqrt(x.h)}, {"h": (0, 1)}, {"q": (-2, 1)}
    ),
    "time and tables": lambda: System(
        lambda x, u, p: {"a": CURVE(x.a) * u.u - x.a + exp(-(((t - 1.03) / 1e-3) ** 2))},
        {"a": WIDE},
        {"u": (-1, 1)},
        {"k": 1.7},
        functions,
    ),
    "discrete": lambda: System(
        lambda x, u, p: {"a": 0.9 * x.a + u.u + Piecewise((1, t >= 1), (0, True)), "b": x.a},
        {"a": (-20, 20), "b": (-20, 20)},
        {"u": (-1, 1)},
        outputs=lambda x, u, p: {"a": x.a, "b": x.b + u.u},
        dt=0.1,
    ),
}


def inputs(system, n=30):
    return np.random.default_rng(0).uniform(*system.input_range.T, (n, len(system.inputs)))


def follow(c, u, dt, ramps=False):
    "The states and the outputs of the compiled model on each row."
    states, outputs = [], []
    for now, following in zip(u, [*u[1:], u[-1]], strict=True):
        c.u = now
        assert c.observe() >= 0
        states.append(c.x.copy()), outputs.append(c.y.copy())
        assert (c.ramp(dt, following) if ramps else c.step(dt)) >= 0
    return np.array(states), np.array(outputs)


def run_program(folder, *sources):
    program = str(folder / "program")
    flags = ["-std=c99", *QUICK, "-o", program]
    subprocess.run([*find_compiler(), *flags, *map(str, sources), "-lm"], check=True)
    return subprocess.run([program], check=True, capture_output=True).stdout


@pytest.mark.parametrize("name", SYSTEMS)
def test_c_follows_python(name, tmp_path):
    system = SYSTEMS[name]()
    c, u = to_c(system, tmp_path).load(*STRICT), inputs(system)
    half = np.ptp(system.state_range, axis=1) / 2
    for hold in ("zoh", "foh"):
        c.init()
        x, y = follow(c, u, 0.1, hold == "foh")
        truth = system.simulate(x[0], u, 0.1, hold, rtol=1e-9)
        assert_allclose(x / half, truth / half, atol=2e-5)
        assert_allclose(y, system.observe(x, u, t=0.1 * np.arange(30)), rtol=1e-12, atol=1e-14)
    assert c.t[0] == 30 * 0.1


def test_the_digester_steps_as_in_python(tmp_path):
    system = adm1()
    x0, u, _ = system.scenarios(1, np.random.default_rng(0))
    c = to_c(system, tmp_path, x0=x0[0]).load(*QUICK)
    x, y = follow(c, u[0, :10], 0.1)
    assert_allclose(x, system.simulate(x0[0], u[0, :10], 0.1), rtol=1e-4, atol=1e-10)
    assert_allclose(y, system.observe(x, u[0, :10]), rtol=1e-9)


def test_a_parameter_may_change_its_sign(tmp_path):
    "A trace that grows is followed, though it could only decay as it was exported."
    system = System(lambda x, u, p: {"a": -p.k * x.a}, {"a": (0, 1)}, params={"k": 1.0})
    c = to_c(system, tmp_path, x0=[1e-20], method="nonstiff").load(*QUICK)
    c.p = -4.0
    assert c.step(10.0) == 0
    assert_allclose(c.x, 1e-20 * np.exp(40), rtol=1e-3)


def test_flags_warn_and_failures_change_nothing(tmp_path):
    system = System(
        lambda x, u, p: {"a": u.u * x.a**2, "turn": 100},
        {"a": (0, 2), "turn": (-4, 4)},
        {"u": (0, 1)},
        outputs=lambda x, u, p: {"root": sqrt(2 - x.a)},
        angles=["turn"],
    )
    c = to_c(system, tmp_path).load(*QUICK)
    assert (c.step(0.1), c.observe()) == (0, 0)
    c.u = 1.5
    assert (c.step(0.01), c.step(0.4), c.observe()) == (1, 1 + 2, 1 + 2 + 4)
    before = np.r_[c.x, c.t]
    assert [c.step(dt) for dt in (0, -1, np.nan, np.inf)] == [-1] * 4
    assert c.step(10) in (-2, -3)  # a blow-up
    c.u = np.nan
    assert (c.step(0.1), c.observe()) == (-1, -1)
    assert_array_equal(np.r_[c.x, c.t], before)
    assert to_c(SYSTEMS["discrete"](), tmp_path, "beat").load(*QUICK).step(0.15) == -6


@pytest.mark.parametrize("hold, beat", [("zoh", None), ("foh", None), ("zoh", 0.1)])
def test_delays_act_as_in_a_fit(hold, beat, tmp_path):
    system = System(
        lambda x, u, p: {"a": u.late + u.now * u.soon - 0.5 * x.a},
        {"a": (-9, 9)},
        dict.fromkeys(["late", "now", "soon"], (-1, 1)),
        outputs=lambda x, u, p: {"sum": x.a + u.late + u.now + u.soon},
        dt=beat,
    )
    delays, u, times = np.array([0.7, 0, 0.033]), inputs(system, 300), 0.1 * np.arange(300)
    model = describe_system(system, dict(zip(system.inputs, delays, strict=True)), dt=0.1)
    c = write_files(model, tmp_path).load(*STRICT)
    felt, grid, rows = delayed(u, times, delays, u[0], hold)
    if beat:
        felt, grid, rows = shifted(u, times, delays, u[0]), times, slice(None)
    x, y = follow(c, u, 0.1, hold == "foh")
    truth = system.simulate([0], felt, t=grid, hold=hold)
    assert_allclose(x, truth[rows], atol=1e-5)
    assert_allclose(y, system.observe(truth, felt)[rows], atol=1e-5)


def test_a_delay_takes_steps_of_any_length(tmp_path):
    system = System(lambda x, u, p: {"a": u.u}, {"a": (-9, 9)}, {"u": (-1, 1)})
    c = write_files(describe_system(system, {"u": 1.0}, dt=0.5), tmp_path).load(*QUICK)
    rng, area = np.random.default_rng(0), 0.0
    assert c.step(0.1) == 0
    for dt in np.r_[
        10 ** rng.uniform(-6, -1, 5000), [1e-7, 1 / 32] * 99, 10 ** rng.normal(size=50)
    ]:
        c.u = rng.uniform(-1, 1)
        assert c.step(dt) >= 0
        area += dt * c.u[0]
    c.u = 0.0
    assert c.step(1.0) >= 0
    assert_allclose(c.x, area, atol=1e-7)


def drag_guess():
    drag, channels = Learned("drag", hidden_size=3), ({"v": WIDE}, {"push": WIDE}, {"gain": 1.0})
    return System(lambda x, u, p: {"v": p.gain * u.push - drag(x.v)}, *channels)


@pytest.fixture(scope="module")
def fits():
    "A fit with a constant, a term and a delay, and a black box; both of one record."
    guess = drag_guess()
    truth = System(lambda x, u, p: {"v": 1.5 * u.push - x.v - x.v**3}, guess.states, guess.inputs)
    u = np.random.default_rng(0).uniform(-1, 1, 40).repeat(8)[:, None]
    v = truth.simulate([0], np.r_[u[:2], u[:-2]], 0.1)
    record = Record({"push": u[:, 0]}, {"v": v[:, 0] + 1e-3 * np.sin(np.arange(320) ** 2)}, 0.1)
    with warnings.catch_warnings(action="ignore"):  # rough fits serve as well
        grey = tsfast.fit_parameters(
            guess, record, ["gain", "drag"], delay=["push"], show_bar=False
        )
        return grey, tsfast.fit_model(record, order=1, seed=0, show_bar=False)


def test_a_fit_runs_as_it_did_on_its_record(fits, tmp_path):
    for fit in fits:
        c = to_c(fit, tmp_path).load(*QUICK)
        assert_allclose(follow(c, fit.inputs[0], 0.1)[1], fit.outputs[0], atol=5e-3)
    c = to_c(fits[0], tmp_path).load(*QUICK)
    assert c.observe() == 0 and len(c.p) == 1
    c.x = 1.9  # within the working range, and far from the data
    assert c.observe() == 8


NAMES = [
    'a"b\\',
    "*/ #error /*",
    "??/",
    "line\nbreak\0",
    "θ °C",
    "<&'>",
    "int",
    "$name %s",
    "a b",
    "a-b",
]


@pytest.fixture(scope="module")
def awkward():
    return System(
        lambda x, u, p: {name: u[name] - p[name] * x[name] for name in NAMES},
        *[dict.fromkeys(NAMES, (0, 1))] * 2,
        dict.fromkeys(NAMES, 1.0),
        name="9 */ lives\n",
        units=dict(zip(NAMES, NAMES[::-1], strict=True)),
        time_unit="*/<",
        dt=1.0,
    )


def test_names_stay_text_in_c(awkward, tmp_path):
    files = to_c(awkward, tmp_path)
    assert sorted(p.name for p in tmp_path.iterdir())[0] == "model9_lives.c"
    printed = run_program(tmp_path, files.example, files.source).decode()
    assert all(f"  {name.rstrip(chr(0))} = " in printed for name in NAMES)


def test_two_models_link_into_one_program(tmp_path):
    lag = System(lambda x, u, p: {"a": p.k * x.a}, {"a": (0, 2)}, params={"k": 0.5}, dt=1.0)
    files = [to_c(lag, tmp_path, "half"), to_c(lag.with_params(k=3), tmp_path, "thrice")]
    (tmp_path / "main.c").write_text("""#include <stdio.h>
#include "half.h"
#include "thrice.h"
int main(void) {
    half_model a, copy;
    thrice_model b;
    half_init(&a), thrice_init(&b), half_step(&a, HALF_DT), thrice_step(&b, 2 * THRICE_DT);
    copy = a, half_step(&copy, HALF_DT);
    printf("%g %g %g", a.x[HALF_X_a], copy.x[HALF_X_a], b.x[THRICE_X_a]);
    return 0;
}
""")
    assert run_program(tmp_path, tmp_path / "main.c", *(f.source for f in files)) == b"0.5 0.25 9"


def test_the_users_files_are_kept(tmp_path):
    files = to_c(pendulum(), tmp_path)
    files.example.write_text("mine")
    old = files.source.read_text()
    to_c(pendulum().with_params(c=0.7), tmp_path)
    assert files.example.read_text() == "mine" and files.source.read_text() != old
    (tmp_path / "own.c").write_text("mine")
    with pytest.raises(FileExistsError, match="own.c was not written by to_c"):
        to_c(pendulum(), tmp_path, "own")
    assert (tmp_path / "own.c").read_text() == "mine" and not (tmp_path / "own.h").exists()


def test_another_model_does_not_take_the_files_unasked(fits, tmp_path):
    def plant(power):
        return System(lambda x, u, p: {"a": -p.k * x.a**power}, {"a": WIDE}, params={"k": 1})

    to_c(plant(1), tmp_path)
    files = to_c(plant(1).with_params(k=2), tmp_path, dt=0.5)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match="another model.*name='system'"):
        to_c(plant(3), tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert to_c(plant(3), tmp_path, "system").source.read_bytes() != before[files.source]

    grey, box = fits
    for model in (drag_guess(), grey, grey.system, box):  # a fit is the same model
        to_c(model, tmp_path / "fits")
    parts = lambda x, u, p: {"x": u.push - x.x}, {"x": WIDE}, {"push": WIDE}, {}
    to_c(System(*parts, lambda x, u, p: {"v": x.x}, name="black box"), tmp_path / "fits")
    with pytest.raises(FileExistsError, match="another model"):
        to_c(System(*parts, name="black box"), tmp_path / "fits")


def test_fields_are_set_by_name_and_checked(tmp_path):
    c = to_c(pendulum(), tmp_path).load(*QUICK)
    c.x = {"omega": 2, "theta": 1}
    assert c.ramp(0.1, {"torque": 1}) == 0
    assert_allclose(c.x, pendulum().step([1, 2], 0, 0.1, u_next=1), atol=1e-9)
    with pytest.raises(ValueError, match="x must have shape .* 'omega'"):
        c.x = [1]
    with pytest.raises(AttributeError, match="has no solve"):
        c.call("solve")


def test_a_discrete_fmu_skips_no_sample(tmp_path):
    halving = System(lambda x, u, p: {"n": x.n / 2}, {"n": (0, 2)}, dt=2)
    path = str(to_fmu(halving, tmp_path / "halving.fmu", dt=4))
    assert_allclose(fmpy.simulate_fmu(path, stop_time=6, output_interval=2)["n"], 0.5 ** np.r_[:4])


def test_bad_arguments_are_refused(tmp_path, tmp_path_factory, monkeypatch):
    for settings, message in [
        ({"name": "../up"}, "name must be a letter"),
        ({"rtol": 2}, "rtol must lie"),
        ({"hold": "foh"}, "hold"),
        ({"delay": {"torque": -1}}, "unknown name 'delay'"),
        ({"x0": [1, np.nan]}, "x0"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_c(pendulum(), tmp_path, **settings)
    with pytest.raises(TypeError, match="got str"):
        to_c("pendulum", tmp_path)
    with pytest.raises(ValueError, match="ends in .fmu"):
        to_fmu(pendulum(), tmp_path / "notes.txt")
    with pytest.raises(RuntimeError, match="do not compile it with -ffast-math"):
        to_c(SYSTEMS["discrete"](), tmp_path_factory.mktemp("fast")).load("-ffast-math")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="needs a C compiler"):
        to_fmu(pendulum(), tmp_path / "plant.fmu")
    assert not list(tmp_path.iterdir())
    assert to_c(pendulum(), tmp_path).source.exists()


@pytest.fixture
def unit(tmp_path, monkeypatch):
    "Exports a model; gives its description and a function that starts an instance."
    monkeypatch.setenv("CC", " ".join([*find_compiler(), *STRICT]))
    started = []

    def export(model, **settings):
        path = str(to_fmu(model, tmp_path / "my plant.fmu", **settings))
        assert validate_fmu(path) == []
        described, folder = fmpy.read_model_description(path), fmpy.extract(path, tmp_path / "open")

        def start(time=0.0):
            fmu = FMU2Slave(guid=described.guid, unzipDirectory=folder, modelIdentifier="my_plant")
            fmu.instantiate()
            fmu.setupExperiment(startTime=time)
            fmu.enterInitializationMode(), fmu.exitInitializationMode()
            started.append(fmu)
            return fmu

        return path, {v.name: v for v in described.modelVariables}, start

    yield export
    for fmu in started:
        fmu.terminate(), fmu.freeInstance()


def references(variables, *names):
    return [variables[name].valueReference for name in names]


def test_instances_of_an_fmu_take_any_steps(unit):
    system = pendulum()
    path, variables, start = unit(system, x0=[1, 0], max_steps=50)
    assert (variables["torque"].unit, variables["c"].causality) == ("rad/s²", "parameter")
    assert {"sources/my_plant.c", "sources/my_plant.h"} < set(zipfile.ZipFile(path).namelist())
    torque, damping, angle = ([r] for r in references(variables, "torque", "c", "angle"))
    times = np.cumsum([0, 1e-9, 0.3, 1e-4, 25, 0.77, 2])  # 25 s need more than max_steps
    u, fmus, seen = inputs(system, len(times)), {0.3: start(), 0.05: start()}, {0.3: [], 0.05: []}
    for k, h in enumerate(np.diff(times)):
        for c, fmu in fmus.items():
            fmu.setReal(torque + damping, [u[k, 0], c])
            fmu.doStep(times[k], h)
            seen[c] += fmu.getReal(angle)
    for c, angles in seen.items():
        truth = system.simulate([1, 0], u, t=times, params={"c": c}, rtol=1e-10)
        assert_allclose(angles, truth[1:, 0], atol=2e-4)

    snapshot = fmu.serializeFMUstate(fmu.getFMUstate())
    fmu.doStep(times[-1], 1.0)
    (other := start()).setFMUstate(other.deSerializeFMUstate(snapshot, ctypes.c_void_p()))
    other.doStep(times[-1], 1.0)
    assert other.getReal(angle) == fmu.getReal(angle)
    other.reset()
    other.setReal(torque, [5.0])
    other.doStep(0, 1e-12)
    assert other.getInteger([0]) == [1] and other.getReal(angle) == pytest.approx([1])
    other.setReal(torque, [np.nan])
    for wrong in (
        lambda: other.doStep(0, 1),
        lambda: fmu.setReal(angle, [0]),
        lambda: fmu.getReal([99]),
    ):
        with pytest.raises(FMICallException):
            wrong()


def test_a_discrete_fmu_keeps_its_own_beat(unit):
    system = SYSTEMS["discrete"]()
    _, variables, start = unit(system)
    assert [variables[k].causality for k in ("a", "b", "x.b")] == ["output", "output", "local"]
    given, a = ([r] for r in references(variables, "u", "a"))
    for share in (0.25, 1, 3):  # of a sample, in one step
        fmu, u = start(0.5), inputs(system, 25)
        by_sample = u[(np.arange(int(24 * share) + 1) / share).astype(int)]
        truth = system.simulate([0, 0], by_sample, t0=0.5)
        for k in range(24):
            fmu.setReal(given, u[k])
            fmu.doStep(0.5 + 0.1 * share * k, 0.1 * share)
            assert_allclose(fmu.getReal(a), truth[int((k + 1) * share), 0], atol=1e-12)


def test_names_stay_text_in_xml(awkward, unit):
    path, variables, _ = unit(awkward)
    assert variables["<&'>"].unit == "θ °C" and r"line\nbreak\x00" in variables
    result = fmpy.simulate_fmu(path, stop_time=1, start_values={"p.int": 0.5, "int": 2})
    assert result["int_"][-1] == 2 - 0.5 * 0.5


def test_a_black_box_runs_in_fmpy(fits, unit):
    fit = fits[1]
    times = 0.1 * np.arange(320)
    signal = np.rec.fromarrays([times, fit.inputs[0][:, 0]], names=["time", "push"])
    result = fmpy.simulate_fmu(unit(fit)[0], stop_time=times[-1], input=signal)
    held = np.r_[fit.inputs[0][:1], fit.inputs[0][:-1]]  # a step ends under the input it began with
    assert_allclose(result["v"], fit.system.observe(fit.states[0], held)[:, 0], atol=1e-5)


@pytest.mark.parametrize("name", [*SYSTEMS, "learned term", "black box"])
def test_casadi_has_the_equations_and_the_outputs(name, request):
    if name in SYSTEMS:
        model = system = SYSTEMS[name]()
    else:
        grey, box = request.getfixturevalue("fits")
        model, system = (box, box.system) if name == "black box" else (grey.system,) * 2
    f, rng = to_casadi(model), np.random.default_rng(0)
    for u in inputs(system, 5):
        point = {"x": rng.uniform(*system.state_range.T), "u": u, "t": rng.uniform(0, 2)}
        if system.dt:
            following = system.step(point["x"], u, t0=point["t"])
        expected = following if system.dt else system.rhs(**point), system.observe(**point)
        linear = system.linearize(**point)
        for g, values, slopes in zip((f, f.observe), expected, (linear.A, linear.C), strict=True):
            given = [point[key] for key in g.name_in()]
            assert_allclose(casadi.DM(g(*given)).full().ravel(), values, rtol=1e-11, atol=1e-13)
            assert_allclose(g.jacobian()(*given, 0)[0], slopes, rtol=1e-9, atol=1e-12)


def test_casadi_does_not_drop_a_delay(fits):
    with pytest.raises(ValueError, match="cannot hold the fit's delays"):
        to_casadi(fits[0])
