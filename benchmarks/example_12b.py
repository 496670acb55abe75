"""The two models of example 12b: our accuracy over three seeds, and the peer's in the same run."""

import json
import subprocess
import sys

from common import HERE, Report, run_peer, use_one_thread

SEEDS = (0, 1, 2)
PUBLISHED = {"DD-PINN": ("0.00366", "0.00636"), "PIRNN": ("0.02588", "0.02072")}


def run_ours(seed: int) -> dict:
    """The peer's script, in a new process of our own environment."""
    command = [sys.executable, str(HERE / "peers" / "example_12b.py"), str(seed)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def row(model: str, who: str, figures: dict) -> list[str]:
    x, v = figures["rmse"]
    valid = f"{figures['valid']:.4f}" if "valid" in figures else ""
    return [model, who, f"{x:.5f}", f"{v:.5f}", valid, f"{figures['seconds']:.1f}"]


def main() -> None:
    use_one_thread()
    runs = {f"ours, seed {SEEDS[0]}": run_ours(SEEDS[0])}
    peer = run_peer("example_12b.py", SEEDS[0])
    runs |= {f"ours, seed {seed}": run_ours(seed) for seed in SEEDS[1:]}

    report = Report("Example 12b: DD-PINN and PIRNN")
    report.text(
        "One script with the settings of the original example runs against both libraries. "
        "Each model trains on physics alone and then runs freely over the 1.5 Hz test recording; "
        "the RMSE counts from sample 10 on. Validation RMSE is `fun_rmse` on windows of the "
        "validation recording. Training time includes validation and any compiling."
    )
    rows = []
    for model, published in PUBLISHED.items():
        rows += [row(model, who, figures[model]) for who, figures in runs.items()]
        rows.append(row(model, f"tsfast 0.5.0, seed {SEEDS[0]}", peer[model]))
        rows.append([model, "as published", *published, "", ""])
    header = ["Model", "Library", "RMSE x", "RMSE v", "Validation RMSE", "Training [s]"]
    report.table(header, rows)
    ratios = sorted(peer["PIRNN"]["seconds"] / run["PIRNN"]["seconds"] for run in runs.values())
    report.text(
        f"Our PIRNN trains {ratios[0]:.1f} to {ratios[-1]:.1f} times as fast as the peer's. "
        "Both models assume a held input, with which the exact solution scores 0.00062 and 0.00435."
    )
    report.save()


if __name__ == "__main__":
    main()
