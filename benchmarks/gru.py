"""Our compiled GRU against torch's, forward and backward."""

import torch
from common import Report, cpu_seconds, use_one_thread

from tsfast.models import GRU

SIZES = [(2, 20, 32, 100), (2, 100, 64, 100), (20, 64, 32, 1441), (20, 128, 32, 1441)]


def milliseconds(net: torch.nn.GRU, batch: int, steps: int) -> float:
    x, gradient = (torch.randn(batch, steps, n) for n in (net.input_size, net.hidden_size))
    return 1e3 * cpu_seconds(lambda: net(x)[0].backward(gradient))


def main() -> None:
    use_one_thread()
    torch.manual_seed(0)
    rows = []
    for inputs, units, batch, steps in SIZES:
        nets = GRU(inputs, units), torch.nn.GRU(inputs, units, batch_first=True)
        ours, theirs = (milliseconds(net, batch, steps) for net in nets)
        times = f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}"
        rows.append([inputs, units, batch, steps, *times])
    report = Report("GRU on a CPU")
    report.text("One layer in float32, forward and backward; the least of five runs.")
    header = ["Inputs", "Units", "Batch", "Steps", "Ours [ms]", "torch [ms]", "Times as fast"]
    report.table(header, rows)
    report.save()


if __name__ == "__main__":
    main()
