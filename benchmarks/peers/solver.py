"""The peers' side of benchmarks/solver.py: `solver.py CASE.pickle TRUTH.pickle`.

Each peer yields `(setting, run, tidy)` from loose to tight, as `sweep` takes them.
"""

import io
import json
import os
import pickle
import sys
import tempfile
from contextlib import chdir, redirect_stderr
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512"
sys.path.append(str(Path(__file__).resolve().parents[1]))

import casadi as ca
import diffrax
import heyoka as hy
import jax
import jax.numpy as jnp
import numpy as np
from peers.solver_cases import TOLERANCES, loss, sweep
from sksundae.cvode import CVODE

FEW_RUNS = 4  # of a batch, for the solvers that take one run after another
SUBSTEPS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def symbolic(case, library, x, u):
    """The right-hand side in a library's symbols, with the parameters as constants."""
    functions = {name: getattr(library, name) for name in ("sin", "cos")}
    functions["exp"] = np.frompyfunc(library.exp, 1, 1)  # of an array
    maths = SimpleNamespace(concatenate=np.concatenate, stack=np.stack, **functions)
    return list(case.equations(maths, np.fromiter(x, object), np.fromiter(u, object), case.params))


def stretches(u):
    """The first and last row of each stretch over which `u [time, ...]` holds still."""
    changes = np.diff(u[:-1], axis=0).any(axis=tuple(range(1, u.ndim)))
    return list(pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(u) - 1]))


def by_samples(solver, grid, inputs, spans):
    state, pars, dt = solver.state, solver.pars, grid.flat[grid.size // len(grid)]
    rows = np.empty((len(grid), *state.shape))
    for k in range(len(grid)):
        rows[k], pars[:] = state, inputs[k]
        solver.propagate_for(dt)
    return [rows]


def by_grid(solver, grid, inputs, spans):
    pieces = [solver.state[None].copy()]
    for first, last in spans:
        solver.pars[:] = inputs[first]
        pieces.append(solver.propagate_grid(grid[first : last + 1])[-1][1:])
    return pieces


def heyoka(case, advance, tolerances=TOLERANCES):
    """Inputs are runtime parameters, and wide batches spread the cost of calls from Python."""
    (batch, samples, m), n = case.u.shape, len(case.half)
    x = [hy.expression(f"x{i}") for i in range(n)]
    system = list(zip(x, symbolic(case, hy, x, [hy.par[i] for i in range(m)]), strict=True))
    width = 16 if advance is by_grid else 256 if n <= 2 else 32
    lanes = () if batch == 1 else (width,)
    x0 = np.moveaxis(case.x0.reshape(-1, *lanes, n), -1, 1).copy()
    u = np.moveaxis(case.u.reshape(len(x0), *lanes, samples, m), (-2, -1), (1, 2)).copy()
    grid, spans = np.multiply.outer(case.times, np.ones(lanes)), stretches(case.u.swapaxes(0, 1))

    def run(solver):
        results = []
        for start, inputs in zip(x0, u, strict=True):
            solver.set_time(0.0) if lanes else setattr(solver, "time", 0.0)
            solver.state[:] = start
            results.append(advance(solver, grid, inputs, spans))
        return results

    def tidy(results):
        rows = np.array([np.concatenate(pieces) for pieces in results])
        return np.moveaxis(rows, (1, 2), (-2, -1)).reshape(batch, samples, n)

    make = hy.taylor_adaptive_batch if lanes else hy.taylor_adaptive
    for tol in tolerances:
        yield tol, partial(run, make(system, x0[0], tol=tol, fast_math=True)), tidy


def casadi_equations(case):
    x, u = ca.SX.sym("x", len(case.half)), ca.SX.sym("u", case.u.shape[2])
    if isinstance(case.equations, str):
        return x, u, ca.Function.load(case.equations)(x, u)
    return x, u, ca.vertcat(*symbolic(case, ca, x.elements(), u.elements()))


def compiled(case, function):
    """A CasADi function as machine code, unless it only serves a reference."""
    flags = ["-O2" if len(case.half) < 100 else "-O1", "-march=native"]
    options = {"jit": bool(case.peers), "compiler": "shell", "jit_options": {"flags": flags}}
    symbols, names = function.sx_in(), (function.name_in(), function.name_out())
    return ca.Function(function.name(), symbols, function.call(symbols), *names, options)


def bind(function, arguments, result):
    """A call of `function` that reads and writes these arrays in place."""
    buffer, call = function.buffer()
    for name, array in arguments.items():
        if array.size:
            buffer.set_arg(function.index_in(name), memoryview(array))
    buffer.set_res(0, memoryview(result))
    return lambda keep_alive=(buffer, arguments): call()


def casadi(case, restart=False):
    """One integrator over the whole grid, or one that restarts at every sample."""
    x, u, slope = casadi_equations(case)
    x0, inputs = case.x0[:FEW_RUNS].copy(), case.u[:FEW_RUNS, :-1].copy()
    states = np.empty((len(x0), len(case.times) - 1, x.numel()))
    options = {"max_num_steps": 10**6, "disable_internal_warnings": True}
    if not case.stiff:
        options |= {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}

    def tidy(_):
        return np.concatenate([x0[:, None], states], axis=1)

    dae = {"x": x, "u": u, "ode": slope}
    make = partial(
        ca.integrator, "cvodes", "cvodes", dae, 0, case.dt if restart else case.times[1:]
    )
    part = make(options).get_function  # compiled once here, for all tolerances
    options["cache"] = {name: compiled(case, part(name)) for name in ("daeF", "jacF")}
    for tol in TOLERANCES:
        options |= {"reltol": tol, "abstol": 1e-3 * tol * np.median(case.half)}
        solver = make(options).mapaccum(inputs.shape[1]) if restart else make(options)
        run = bind(solver.map(len(x0)), {"x0": x0, "u": inputs}, states)
        try:
            with redirect_stderr(io.StringIO()):
                run()
        except RuntimeError:  # without a restart, tight tolerances fail at a jump of the input
            continue
        yield tol, run, tidy


def sundae(case, tolerances=TOLERANCES):
    """Calls CasADi's machine code, and restarts only where the input changes."""
    x, u, slope = casadi_equations(case)
    n, exact_jacobian = x.numel(), case.stiff and not case.band
    point = {"x": np.empty(n), "u": np.empty(u.numel())}

    def callback(expression, shape):
        function = ca.Function("f", [x, u], [ca.densify(expression)], ["x", "u"], ["f"])
        state, call = point["x"], bind(compiled(case, function), point, value := np.empty(shape))

        def slope(t, y, out):
            state[:] = y
            call()
            out[:] = value

        return slope

    rhs, options = callback(slope, n), {"method": "BDF" if case.stiff else "Adams"}
    if case.band:
        options |= {"linsolver": "band", "lband": case.band, "uband": case.band}
    if exact_jacobian:
        jacobian = callback(ca.jacobian(slope, x).T, (n, n))
        options["jacfn"] = lambda t, y, yp, out: jacobian(t, y, out)
    spans = [stretches(inputs) for inputs in case.u[:FEW_RUNS]]

    def run(solver):
        states = np.empty((len(spans), len(case.times), n))
        states[:, 0] = case.x0[:FEW_RUNS]
        for rows, inputs, pieces in zip(states, case.u, spans, strict=False):
            for first, last in pieces:
                point["u"][:] = inputs[first]
                if last == first + 1:
                    solver.init_step(0.0, rows[first])
                    rows[last] = solver.step(case.dt).y
                else:
                    solved = solver.solve(case.times[: last - first + 1], rows[first])
                    rows[first : last + 1] = solved.y if solved.success else np.nan
        return states

    for tol in tolerances:
        solver = CVODE(rhs, rtol=tol, atol=1e-3 * tol * case.half, max_num_steps=10**6, **options)
        yield tol, partial(run, solver), np.asarray


def jitted(case, simulate, *settings):
    """`run` and `tidy` for `simulate(x0, u, p, *settings)`, which is written for one run."""
    single = len(case.x0) == 1
    x0, u = (a[0] if single else np.moveaxis(a, 0, -1) for a in (case.x0, case.u))
    arguments = jax.device_put((x0, u, case.params, *settings))

    def tidy(result):
        if case.backward:
            by_x0, by_u, by_p = result
            return [by_x0.T, np.moveaxis(by_u, -1, 0), *(by_p[name] for name in case.params)]
        return np.asarray(result)[None] if single else np.moveaxis(np.asarray(result), -1, 0)

    return lambda: jax.block_until_ready(simulate(*arguments)), tidy


def transformed(case, simulate, n_settings=0):
    """`simulate` over the batch, which is the last axis, with its gradient if that is asked for."""
    axes = (-1, -1, None, *[None] * n_settings)
    states = simulate if len(case.x0) == 1 else jax.vmap(simulate, axes, -1)
    return jax.jit(jax.grad(lambda *a: loss(states(*a)), (0, 1, 2)) if case.backward else states)


def jax_slope(case, t, x, args):
    return jnp.asarray(case.equations(jnp, x, *args))


def rk4(case, substeps=SUBSTEPS):
    def simulate(count, x0, inputs, p):
        h = case.dt / count

        def sample(x, u):
            def step(_, x):
                k1 = jax_slope(case, 0, x, (u, p))
                k2 = jax_slope(case, 0, x + h / 2 * k1, (u, p))
                k3 = jax_slope(case, 0, x + h / 2 * k2, (u, p))
                k4 = jax_slope(case, 0, x + h * k3, (u, p))
                return x + h / 6 * (k1 + 2 * (k2 + k3) + k4)

            return jax.lax.fori_loop(0, count, step, x), x

        return jax.lax.scan(sample, x0, inputs)[1]

    for count in substeps:
        yield count, *jitted(case, transformed(case, partial(simulate, count)))


def diffrax_states(case, x0, inputs, p, first_step, **options):
    """One solve with dense output for each stretch of constant input; all are equally long."""
    term = diffrax.ODETerm(partial(jax_slope, case))
    method = diffrax.Kvaerno5() if case.stiff else diffrax.Tsit5()
    held = len(inputs) if case.constant else stretches(case.u[0])[0][1]
    times = case.dt * np.arange(1, held + 1)
    save = diffrax.SaveAt(ts=times) if held > 1 else diffrax.SaveAt(t1=True)
    if case.backward:
        options["adjoint"] = diffrax.RecursiveCheckpointAdjoint(options["max_steps"])

    def stretch(x, u):
        problem = (term, method, 0.0, times[-1], first_step, x, (u, p))
        rows = diffrax.diffeqsolve(*problem, saveat=save, throw=False, **options).ys
        return rows[-1], rows

    rows = jax.lax.scan(stretch, x0, inputs[::held])[1]
    return jnp.concatenate([x0[None], rows.reshape(-1, len(x0))[:-1]])


def diffrax_adaptive(case):
    def simulate(x0, u, p, tol):
        control = diffrax.PIDController(rtol=tol, atol=1e-3 * tol * case.half)
        limit = 8 if case.backward else 10**5
        return diffrax_states(case, x0, u, p, case.dt, stepsize_controller=control, max_steps=limit)

    function = transformed(case, simulate, 1)
    for tol in TOLERANCES[:7] if case.backward else TOLERANCES:  # tighter ones exceed the limit
        yield tol, *jitted(case, function, tol)


def diffrax_fixed(case):
    for count in SUBSTEPS[:3]:
        simulate = partial(diffrax_states, case, first_step=case.dt / count, max_steps=count)
        yield count, *jitted(case, transformed(case, simulate))


def reference(case):
    if case.backward:
        _, run, tidy = next(rk4(case, [64]))
        return [np.asarray(part) for part in tidy(run())]
    runs = heyoka(case, by_grid, [1e-18]) if "heyoka" in case.peers else sundae(case, [1e-13])
    _, run, tidy = next(runs)
    return tidy(run())


def ways_to_solve(case):
    """Each way that can be a peer's fastest on this case, under a name that begins with its own."""
    restless = len(stretches(case.u[0])) == len(case.times) - 1
    ways = {"CasADi": casadi(case), "sundae": sundae(case)}
    ways |= {"JAX RK4": rk4(case), "diffrax": diffrax_adaptive(case)}
    if restless or len(case.x0) > 1:
        ways["heyoka by samples"] = heyoka(case, by_samples)
    if not restless:
        ways["heyoka by grid"] = heyoka(case, by_grid)
    if restless:
        ways["CasADi restarted"] = casadi(case, restart=True)
    if case.backward:
        ways["diffrax fixed"] = diffrax_fixed(case)
    return {name: runs for name, runs in ways.items() if name.startswith(case.peers)}


if __name__ == "__main__":
    # The CPU clock lags for a thread that is still running on another core, as JAX's worker may be.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_x64", True)
    hy.set_nthreads(1)
    case = pickle.loads(Path(sys.argv[1]).read_bytes())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # CasADi compiles where it stands
        Path(sys.argv[2]).write_bytes(pickle.dumps(truth := reference(case)))
        points = {name: sweep(case, truth, runs) for name, runs in ways_to_solve(case).items()}
    print("\n" + json.dumps(points))
