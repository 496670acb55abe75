"""Systems as C: the time of a step against Python's, and what the code costs."""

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


def measure(system, x0, u, dt, settings, folder: Path) -> list[str]:
    files, writing = timed(lambda: to_c(system, folder, "model", x0=x0, **settings))
    (compiling, size), driver = compiled(files), folder / "driver.c"
    driver.write_text(DRIVER)
    c, tuned = files.load(str(driver)), files.load(str(driver), *TUNED)

    def in_c(c=c):
        c.init()
        assert c.call("run", u, len(u), dt) >= 0

    def in_python():
        x = np.array(x0, float)
        for row in u:
            x = system.step(x, row, dt)
        return x

    runs = in_c, lambda: in_c(tuned), in_python
    times = [f"{1e6 * cpu_seconds(run, 20) / len(u):.3g}" for run in runs]
    apart = abs(c.x - in_python()) / np.ptp(system.state_range, axis=1)
    sizes = [f"{n / 1000:.3g}" for n in (size, 8 * sum(f.size for f in files.model.fields))]
    return [*times, f"{apart.max():.0e}", *sizes, f"{writing:.1f}", f"{compiling:.1f}"]


def main() -> None:
    use_one_thread()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [label, len(system.states), *measure(system, *rest, Path(folder))]
            for label, system, *rest in cases()
        ]
    version = subprocess.check_output([*find_compiler(), "--version"], text=True).splitlines()[0]
    report = Report("Systems as C")
    report.text(
        f"{N} calls of `step` under a changing input, from a C loop and from a Python loop; the "
        f"least of 20 runs. The compiler is `{version}` with `-O2`, or *tuned* with "
        f"`{' '.join(TUNED)}` for this processor, as Python's solver is. *Apart* is the largest "
        "difference of the last states, as a share of their ranges."
    )
    header = ["System", "States", "C [µs]", "Tuned [µs]", "Python [µs]", "Apart", "Code [kB]"]
    report.table([*header, "Struct [kB]", "`to_c` [s]", "Compiling [s]"], rows)
    report.save()


if __name__ == "__main__":
    main()
