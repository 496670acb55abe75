"""The filter and the learned observer, with default settings, on three digesters of other kinds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import Report, timed, use_one_thread

import tsfast
from tsfast.observer import UnscentedKalmanFilter
from tsfast.observer.digester.scoring import nrmse
from tsfast.systems import Substrate, System, adm1, nominal_feed, operating_point
from tsfast.systems.digester.constants import KINETIC_NAMES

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

    def plant(self) -> System:
        substrates = [Substrate.from_analysis(name, *REPORTS[name]) for name in self.feed]
        kelvin = 273.15 + self.celsius
        return adm1(V_liq=self.volume, temperature=kelvin, substrates=substrates, feed=self.feed)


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
        800, 36, {"food_waste": 6, "sludge": 20}, 1, {"Q_gas": 30, "Q_ch4": 25, "pH": 0.02}
    ),
    "sewage works": Site(
        6000, 52, {"sludge": 260, "grease": 20}, 4, {"Q_ch4": 100, "Q_co2": 60, "TS": 0.1}
    ),
}


def series(site: Site, n: int, seed: int, days: int = 60) -> tuple[np.ndarray, ...]:
    """True states, readings and feeds [n, time, channel], drawn without the plant's scenarios."""
    plant, rng, per_day = site.plant(), np.random.default_rng(seed), 24 // site.hours
    spreads = dict.fromkeys(KINETIC_NAMES, 0.25) | {f"strength_{k}": 0.1 for k in site.feed}
    hidden = {k: plant.params[k] * rng.lognormal(0, std, n) for k, std in spreads.items()}
    weekly = nominal_feed(plant) * rng.uniform(0.7, 1.3, (n, 27 + days // 7, len(site.feed)))
    seeded = operating_point(plant, days=300)
    x0 = plant.simulate(seeded, weekly[:, :27], 7, params=hidden, rtol=1e-4)[:, -1]
    u = weekly[:, 26:].repeat(7 * per_day, 1)[:, : days * per_day]
    x = plant.simulate(x0, u, 1 / per_day, params=hidden, rtol=1e-4)
    read = plant.observe(x)[..., [plant.output_names.index(name) for name in site.noise]]
    y = rng.normal(read, list(site.noise.values()))
    no_sample = np.arange(u.shape[1]) % (7 * per_day) > 0
    y[:, no_sample[:, None] & np.isin(list(site.noise), site.weekly)] = np.nan
    return x, y, u


def without_sensors(site: Site, u: np.ndarray) -> np.ndarray:
    """The declared plant, settled on its usual feed and then driven by the logged one."""
    plant = site.plant()
    return plant.simulate(operating_point(plant, days=500), u, site.hours / 24, rtol=1e-4)


def scores(site: Site, x: np.ndarray, states: np.ndarray, stds: Any = None) -> list[float]:
    """Median NRMSE, that of acetate, and the coverage of 2σ, without the first two days."""
    rows, acetate = slice(48 // site.hours, None), site.plant().state_names.index("S_ac")
    errors = nrmse(states[:, rows], x[:, rows])
    covered = [] if stds is None else [(np.abs(states - x) <= 2 * stds)[:, rows].mean()]
    return [np.median(errors, 1).mean(), errors[:, acetate].mean(), *covered]


def compare(site: Site, makers: dict[str, Callable[..., Any]], seed: int) -> list[list[str]]:
    x, y, u = series(site, 12, seed)
    blind = scores(site, x, without_sensors(site, u))
    rows = [["model without sensors", *(f"{100 * v:.1f}" for v in blind), "", "", ""]]
    for name, make in makers.items():
        estimator, seconds = timed(lambda m=make: m(site.plant(), site.hours / 24, site.noise))
        found = scores(site, x, *estimator.replay(y, u))
        shares = [*found, 1 - found[0] / blind[0]]
        rows.append([name, *(f"{100 * v:.1f}" for v in shares), f"{seconds:.0f}"])
    return rows


def main() -> None:
    use_one_thread()
    report = Report("Three other digesters")
    report.text(
        "Each plant is `adm1` with its volume, temperature, usual feed and substrates from "
        "`Substrate.from_analysis`. The estimators get that, the sample time and the sensors' "
        "noise, and no other setting."
    )
    report.table(
        ["Plant", "m³", "°C", "Usual feed, t/d", "Hours a sample", "Sensors"],
        [
            [
                name,
                site.volume,
                site.celsius,
                ", ".join(f"{k.replace('_', ' ')} {flow}" for k, flow in site.feed.items()),
                site.hours,
                ", ".join(f"`{k}`" + " weekly" * (k in site.weekly) for k in site.noise),
            ]
            for name, site in SITES.items()
        ],
    )
    report.text(
        "Twelve runs of 60 days for each, after half a year of hidden past. Every feed changes "
        "weekly by up to 30 %. The 26 rate constants are off by 25 % and the substrates' strengths "
        "by 10 % (standard deviations). The model without sensors starts settled on the usual "
        "feed. Figures are in percent, without the first two days."
    )
    makers = {"`UnscentedKalmanFilter`": UnscentedKalmanFilter}
    makers |= {"`fit_observer`": lambda *given: tsfast.fit_observer(*given, seed=0)}
    header = ["Plant", "Estimator", "Median NRMSE", "Acetate", "2σ coverage", "Less error"]
    rows = [[name, *row] for name, site in SITES.items() for row in compare(site, makers, seed=2)]
    report.table([*header, "Seconds to make"], rows)
    report.save()


if __name__ == "__main__":
    main()
