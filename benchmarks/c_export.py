"""Models as C: the time of a step against Python's, and what the code costs."""

import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import Report, cpu_seconds, timed, use_one_thread
from sympy import sign

import tsfast
from tsfast.export import CFiles, to_c
from tsfast.export.c_files import find_compiler
from tsfast.observer import ExtendedKalmanFilter, generate_benchmark
from tsfast.systems import adm1, pendulum, tubular_reactor

N = 200  # steps
TUNED = "-O3", "-march=native", "-ffp-contract=fast"
DRIVER = """
#include "model.h"
int model_run(model_model *m, const double *u, double n, double dt) {
    int status = 0;
    for (int k = 0; k < n && status >= 0; k++) {
        for (int j = 0; j < MODEL_N_U; j++) m->u[j] = *u++;
        status = model_step(m, dt);
    }
    return status;
}
"""
READING = DRIVER.replace(
    "        for (int j",
    "        for (int j = 0; j < MODEL_N_Y; j++) m->y[j] = *u++;\n        for (int j",
)


def cases():
    """(label, system, x0, u, dt, settings)"""
    rng, swing = np.random.default_rng(0), pendulum()
    push = rng.uniform(-1, 1, (N, 1))
    yield "pendulum", swing, [1, 0], push, 0.05, {}
    yield 'pendulum, `method="nonstiff"`', swing, [1, 0], push, 0.05, {"method": "nonstiff"}
    slider = tsfast.System(
        lambda x, u, p: {"q": x.v, "v": u.force - x.q - 0.5 * sign(x.v)},
        {"q": (-2, 2), "v": (-2, 2)},
        {"force": (-1, 1)},
    )
    yield "dry friction", slider, [1, 0], push, 0.05, {}
    u = rng.uniform(-2, 2, (100, 1)).repeat(10, 0)
    record = tsfast.Record(u, swing.simulate([0, 0], u, 0.1)[:, :1], 0.1)
    box = tsfast.fit_model(record, order=2, seed=0, show_bar=False)
    yield f"black box, {box.n_units} units", box.system, box.x0[0], push, 0.1, {}
    digester = adm1()
    x0, u, _ = digester.scenarios(1, rng)
    yield "digester (stiff)", digester, x0[0], u[0, :N], 1 / 24, {}
    reactor = tubular_reactor(100)
    u = rng.uniform(*reactor.input_range.T, (N, len(reactor.inputs)))
    yield "tubular reactor (stiff)", reactor, reactor.state_range.mean(1), u, 0.05, {}


def compiled(files: CFiles) -> tuple[float, int]:
    """The CPU time of the compiler, and the bytes of code and constants."""
    target, before = files.source.with_suffix(".o"), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [*find_compiler(), "-std=c99", "-O2", "-c", files.source, "-o", target], check=True
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return seconds, int(subprocess.check_output(["size", target]).splitlines()[1].split()[3])


def trained():
    """(label, model, x0 or the readings, u)"""
    rng, swing, reactor = np.random.default_rng(0), pendulum(), tubular_reactor(100)
    push, quiet = rng.uniform(-0.5, 0.5, (N, 1)), {"seed": 0, "show_bar": False}
    yield "surrogate, pendulum", tsfast.fit_surrogate(swing, 0.1, **quiet), [1, 0], push
    reduced = tsfast.fit_surrogate(reactor, 0.05, steps=1000, **quiet)
    u = rng.uniform(*reactor.input_range.T, (N // 20, len(reactor.inputs))).repeat(20, 0)
    yield "reduced surrogate, tubular reactor", reduced, reduced.basis.centre, u
    y = swing.simulate([1, 0], push, 0.1)[:, :1] + 0.01 * rng.normal(size=(N, 1))
    yield "extended filter, pendulum", ExtendedKalmanFilter(swing, 0.1, {"angle": 0.01}), y, push
    series, shipped = generate_benchmark(1, seed=21), tsfast.pretrained("adm1-observer")
    log, noise = (series.measurements[0][:N], series.noisy_feed[0][:N]), shipped.screen.settings()
    kf = ExtendedKalmanFilter(
        adm1(),
        shipped.dt,
        noise["noise_std"],
        input_std=noise["input_std"],
        relative_noise=noise["relative_noise"],
    )
    yield "extended filter, digester", kf, *log
    yield "learned observer, digester", shipped, *log


def measure(model, start, u, dt, settings, folder: Path) -> list[str]:
    """`start` is the first state, or for an estimator its readings."""
    reads, system = hasattr(model, "screen"), getattr(model, "system", model)
    settings = settings if reads else {"x0": start, **settings}
    files, writing = timed(lambda: to_c(model, folder, "model", **settings))
    (compiling, size), driver = compiled(files), folder / "driver.c"
    driver.write_text(READING if reads else DRIVER)
    c, tuned = files.load(str(driver)), files.load(str(driver), *TUNED)
    rows = np.hstack([start, u]) if reads else u

    def in_c(c=c):
        c.init()
        assert c.call("run", rows, len(u), dt) >= 0

    def in_python():
        if reads:
            model.reset()
            return [*map(model.step, start, u)][-1].state
        x = np.array(start, float)
        for row in u:
            x = model.step(x, row, dt)
        return x

    runs, repeats = (in_c, lambda: in_c(tuned), in_python), 5 if reads else 20
    times = [f"{1e6 * cpu_seconds(run, repeats) / len(u):.3g}" for run in runs]
    apart = abs((c.state if reads else c.x) - in_python()) / np.ptp(system.state_range, axis=1)
    sizes = [f"{n / 1000:.3g}" for n in (size, 8 * sum(f.size for f in files.model.fields))]
    figures = [*times, f"{apart.max():.0e}", *sizes, f"{writing:.1f}", f"{compiling:.1f}"]
    return [len(system.states), *(f"{float(v):g}" if "e+" in v else v for v in figures)]


def main() -> None:
    use_one_thread()
    with tempfile.TemporaryDirectory() as folder:
        rows = [[label, *measure(*rest, Path(folder))] for label, *rest in cases()]
        for label, model, *rest in trained():
            rows.append([label, *measure(model, *rest, model.dt, {}, Path(folder))])
    version = subprocess.check_output([*find_compiler(), "--version"], text=True).splitlines()[0]
    report = Report("Models as C")
    report.text(
        f"{N} calls of `step` under a changing input, from a C loop and from a Python loop; the "
        f"least of 20 runs, or of 5 for an estimator. The compiler is `{version}` with `-O2`, or "
        f"*tuned* with `{' '.join(TUNED)}` for this processor, as Python's solver is. *Apart* is "
        "the largest difference of the last states, as a share of their ranges."
    )
    header = ["Model", "States", "C [µs]", "Tuned [µs]", "Python [µs]", "Apart", "Code [kB]"]
    report.table([*header, "Struct [kB]", "`to_c` [s]", "Compiling [s]"], rows)
    report.save()


if __name__ == "__main__":
    main()
