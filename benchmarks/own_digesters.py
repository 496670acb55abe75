"""The filter and the learned observer, with default settings, on three digesters of other kinds."""

from functools import partial
from typing import NamedTuple

import numpy as np
from common import Report, timed, use_one_thread

import tsfast
from tsfast.observer import Estimator, UnscentedKalmanFilter, generate_benchmark, nominal_model
from tsfast.observer.digester.scoring import nrmse
from tsfast.systems import Substrate, System, adm1, nominal_feed, operating_point
from tsfast.systems.digester.constants import KINETIC_NAMES, STATE_NAMES

# Solids, volatile solids, protein, fat, fibre, ammonium.
REPORTS = {
    "maize": (33, 95, 8, 3, 20, 0.5),
    "grass": (35, 90, 16, 4, 27, 0.8),
    "cattle_slurry": (9, 80, 14, 4, 20, 2),
    "food_waste": (20, 92, 20, 18, 6, 0.5),
    "sludge": (5, 72, 28, 10, 12, 0.9),
    "grease": (12, 94, 8, 65, 3, 0.3),
}


class Site(NamedTuple):
    volume: float  # m³
    celsius: float
    feed: dict[str, float]  # the usual t/d
    hours: int  # between samples
    noise: dict[str, float]  # of each sensor
    weekly: tuple[str, ...] = ()  # the sensors that are laboratory values

    def plant(self, with_feed: bool = False) -> System:
        return adm1(
            V_liq=self.volume,
            temperature=273.15 + self.celsius,
            substrates=[Substrate.from_analysis(name, *REPORTS[name]) for name in self.feed],
            feed=self.feed if with_feed else None,
        )

    def readings(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        plant = self.plant()
        true = plant.observe(x)[..., [plant.output_names.index(name) for name in self.noise]]
        y = rng.normal(true, list(self.noise.values()))
        no_sample = np.arange(x.shape[1]) * self.hours % (7 * 24) > 0
        y[:, no_sample[:, None] & np.isin(list(self.noise), self.weekly)] = np.nan
        return y


SITES = {
    "farm": Site(
        3500,
        40,
        {"maize": 12, "grass": 2, "cattle_slurry": 70},
        2,
        {"Q_gas": 100, "Q_ch4": 70, "pH": 0.03, "VFA": 0.15, "TAC": 0.3},
        ("VFA", "TAC"),
    ),
    "food waste": Site(
        800, 52, {"food_waste": 6, "sludge": 20}, 1, {"Q_gas": 30, "Q_ch4": 25, "pH": 0.02}
    ),
    "sewage works": Site(
        6000,
        35,
        {"sludge": 260, "grease": 20},
        4,
        {"Q_ch4": 100, "Q_co2": 60, "pH": 0.02, "TS": 0.1},
    ),
}


class Runs(NamedTuple):
    """Each is [run, time, channel]."""

    x: np.ndarray  # the true states
    y: np.ndarray
    u: np.ndarray  # as logged
    blind: np.ndarray  # the states of the model without sensors


def in_four_modes(site: Site, n: int, seed: int) -> Runs:
    """The digester benchmark's recipe, at the site's sample time."""
    series, rows = generate_benchmark(n, seed, system=site.plant()), slice(0, -1, site.hours)
    u = series.noisy_feed[:, :-1].reshape(n, -1, site.hours, len(site.feed)).mean(2)
    x, blind = series.states[:, rows], nominal_model(series, site.plant())[:, rows]
    return Runs(x, site.readings(x, np.random.default_rng(seed)), u, blind)


def in_service(site: Site, n: int, seed: int) -> Runs:
    """Plants near their usual feed, drawn without the scenarios' code."""
    plant, rng, dt = site.plant(with_feed=True), np.random.default_rng(seed), site.hours / 24
    spreads = dict.fromkeys(KINETIC_NAMES, 0.25) | {f"strength_{k}": 0.1 for k in site.feed}
    hidden = {k: plant.params[k] * rng.lognormal(0, std, n) for k, std in spreads.items()}
    weekly = nominal_feed(plant) * rng.uniform(0.7, 1.3, (n, 35, len(site.feed)))
    seeded, settled = (operating_point(plant, days=days) for days in (300, 300 + 26 * 7))
    x0 = plant.simulate(seeded, weekly[:, :27], 7, params=hidden, rtol=1e-4)[:, -1]
    u = weekly[:, 26:].repeat(round(7 / dt), 1)[:, : round(60 / dt)]
    x = plant.simulate(x0, u, dt, params=hidden, rtol=1e-4)
    return Runs(x, site.readings(x, rng), u, plant.simulate(settled, u, dt, rtol=1e-4))


def cells(site: Site, runs: Runs, estimator: Estimator) -> list[str]:
    rows = np.s_[:, 48 // site.hours :]
    states, stds = estimator.replay(runs.y, runs.u)
    errors = [nrmse(estimate[rows], runs.x[rows]) for estimate in (runs.blind, states)]
    blind, ours = (np.median(e, 1).mean() for e in errors)
    acetate = [e[:, STATE_NAMES.index("S_ac")].mean() for e in errors]
    covered = (np.abs(states - runs.x) <= 2 * stds)[rows].mean()
    return [
        f"{100 * ours:.1f} ({100 * blind:.1f})",
        f"{100 * (1 - ours / blind):.0f}",
        f"{100 * acetate[1]:.0f} ({100 * acetate[0]:.0f})",
        f"{100 * covered:.0f}",
    ]


def describe(name: str, site: Site) -> list[object]:
    feed = ", ".join(f"{k.replace('_', ' ')} {flow}" for k, flow in site.feed.items())
    sensors = ", ".join(f"`{k}`" + " weekly" * (k in site.weekly) for k in site.noise)
    return [name, site.volume, site.celsius, feed, site.hours, sensors]


def main(n: int = 12, seed: int = 2) -> None:
    use_one_thread()
    report = Report("Three other digesters")
    report.text(
        "Each plant is `adm1` with its volume, its temperature and substrates from "
        "`Substrate.from_analysis`. The estimators get that, the sample time and the sensors' "
        "noise, and no other setting."
    )
    header = ["Plant", "m³", "°C", "Usual feed, t/d", "Hours a sample", "Sensors"]
    report.table(header, [describe(*item) for item in SITES.items()])

    modes, service = [], []
    for name, site in SITES.items():
        given, runs = (site.plant(), site.hours / 24, site.noise), in_four_modes(site, n, seed)
        for make in (UnscentedKalmanFilter, tsfast.fit_observer):
            estimator, seconds = timed(partial(make, *given, seed=0))
            found = cells(site, runs, estimator)
            modes.append([name, f"`{make.__name__}`", *found, f"{seconds:.0f}"])
        told = UnscentedKalmanFilter(site.plant(with_feed=True), *given[1:])
        service.append([name, *cells(site, in_service(site, n, seed), told)])

    header = ["Median NRMSE", "Less error", "Acetate", "2σ coverage"]
    report.text(
        f"For each, {n} series of the digester benchmark's recipe, whose loads swing widely. "
        "Figures are in percent, without the first two days; those of the model without sensors "
        "are in brackets."
    )
    report.table(["Plant", "Estimator", *header, "Seconds to make"], modes)
    report.text(
        f"The filter on {n} plants that have been in service for over a year. Each feed stays "
        "within 30 % of the usual one, which `adm1` is given; the rate constants are off by 25 % "
        "and the substrates' strengths by 10 %. The model without sensors starts settled on that "
        "feed. A steady plant shows less of its kinetics, so the sensors add less."
    )
    report.table(["Plant", *header], service)
    report.save()


if __name__ == "__main__":
    main()
