"""Make this folder with our own solver: x'' + 0.1 x' + x = u from rest, 500 samples at 100 Hz."""

from pathlib import Path

import h5py
import numpy as np

from tsfast.systems import mass_spring_damper

FOLDER = Path(__file__).resolve().parent
DT, N_SAMPLES = 0.01, 500
FINER = 200  # solver samples for each stored one, so that a sine acts as the continuous function

# File: the input, and the hold that follows it. The step falls on a sample, so holding it is exact.
INPUTS = {
    "train/trajectory_sine_1hz.h5": (lambda t: np.sin(2 * np.pi * t), "foh"),
    "train/trajectory_step.h5": (lambda t: 1.5 * (t >= 2), "zoh"),
    "valid/trajectory_sine_0.5hz.h5": (lambda t: 0.8 * np.sin(np.pi * t), "foh"),
    "test/trajectory_sine_1.5hz.h5": (lambda t: 1.2 * np.sin(3 * np.pi * t), "foh"),
}


def main() -> None:
    time = np.arange(N_SAMPLES * FINER) / (FINER / DT)
    for name, (force, hold) in INPUTS.items():
        u = force(time)
        states = mass_spring_damper().simulate([0, 0], u[:, None], DT / FINER, hold, rtol=1e-10)
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(FOLDER / name, "w") as file:
            file.attrs["dt"] = DT
            for channel, values in zip("uxv", (u, *states.T), strict=True):
                file.create_dataset(channel, data=values[::FINER], dtype="float32")


if __name__ == "__main__":
    main()
