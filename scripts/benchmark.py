"""Time elmhead on generated data, beside its peers and the hardware's floor. Needs the bench and onnx extras.

Run it on an idle machine. It prints Markdown tables, which docs/speed.md explains.
"""

import argparse

from bench import commands, head, networks, streams

SECTIONS = {
    "head": head.compare,
    "streams": streams.compare,
    "scaling": head.scaling,
    "callback": networks.callback,
    "features": networks.features,
    "pretraining": networks.pretraining,
    "commands": commands.commands,
    "endurance": head.endurance,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*SECTIONS, "first"], help="first: just the head's first workload")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda leaves out the peers")
    arguments = parser.parse_args()
    for name in arguments.only or SECTIONS:
        if name == "first":
            head.compare(arguments.device, head.TARGETS[:1])
        else:
            SECTIONS[name](arguments.device)
