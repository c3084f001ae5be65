"""Writes data/plant.csv beside this file: a made-up day of three boilers, each read once a second."""

import csv
from pathlib import Path

import numpy as np

SECONDS = 86_400


def boiler(rng: np.random.Generator) -> tuple[list[float], list[float]]:
    """Temperatures that settle toward a few set points, with noise and rare spikes, and the pressures with them."""
    set_points = rng.choice([55.0, 70.0, 85.0], 12).repeat(SECONDS // 12)
    lag = np.exp(-np.arange(3000) / 500)
    settled = np.convolve(np.pad(set_points, (len(lag) - 1, 0), "edge"), lag / lag.sum(), "valid")
    temperature = settled + rng.normal(0, 0.15, SECONDS)
    temperature[rng.integers(SECONDS, size=3)] += 25
    pressure = 1 + settled / 20 + rng.normal(0, 0.05, SECONDS)
    return temperature.round(2).tolist(), pressure.round(3).tolist()


def main() -> None:
    rng = np.random.default_rng(3)
    boilers = {f"boiler-{number}": boiler(rng) for number in (1, 2, 3)}
    times = np.datetime_as_string(np.datetime64("2026-03-01T00:00:00") + np.arange(SECONDS), timezone="UTC")
    path = Path(__file__).parent / "data/plant.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["boiler", "ts", "temperature", "pressure"])
        for second, time in enumerate(times):
            writer.writerows([name, time, hot[second], pressure[second]] for name, (hot, pressure) in boilers.items())


if __name__ == "__main__":
    main()
