"""How many nodes a head should have."""

import torch

from elmhead.head.settings import MOST_LINKS, memory_needed, memory_of

STEP = 256  # sizes are multiples of this
FEWEST, MOST = 1024, 4096  # nodes, for a problem of ordinary size
MOST_FOR_MANY_ROWS = 8192  # of an embedding, whose backbone then takes far longer than any head
WORK = {"cpu": 2e11, "cuda": 3e13}  # rows times the square of H's width: a few seconds' worth


def hidden_for(
    rows: int, inputs: int, outputs: int, layer: str, device: torch.device | str = "cpu", memory: float | None = None
) -> int:
    """The number of nodes for so many rows, inputs and outputs (classes or targets), with the `layer` of that name.

    More nodes do no harm, as the ridge holds them back. So this is about the size from which more gain little, less
    whatever would make a fit slow, or take over half of `memory`: in bytes, and by default the device's.
    """
    device, links = torch.device(device), inputs if inputs <= MOST_LINKS else 0
    if layer == "embedding":  # many classes need many nodes, however few their rows
        nodes = max(FEWEST, min(64 * outputs, MOST), min(rows // 6, 128 * outputs, MOST_FOR_MANY_ROWS))
    else:
        affordable = (WORK.get(device.type, WORK["cpu"]) / max(rows, 1)) ** 0.5 - links
        nodes = max(2 * STEP, min(max(int(48 * rows**0.5), FEWEST), MOST, int(affordable)))
    nodes -= nodes % STEP
    while nodes > STEP and 2 * memory_needed(nodes + links, inputs) > (memory or memory_of(device)):
        nodes -= STEP
    return nodes
