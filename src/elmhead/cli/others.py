"""The commands that are one call each: export, layers and report."""

from argparse import Namespace


def export(arguments: Namespace) -> None:
    if arguments.out.suffix.lower() != ".onnx":
        raise ValueError(f"OUT must end in .onnx; got {arguments.out}.")
    from elmhead.cli.opening import opened
    from elmhead.model.export import export as write

    difference = write(opened(arguments), arguments.out)
    print(f"Wrote {arguments.out}. onnxruntime's scores are within {difference:.0e} of the model's.")


def layers(arguments: Namespace) -> None:
    from elmhead.cli.layers import layers_of

    print(layers_of(arguments.backbone, arguments.overrides))


def report(arguments: Namespace) -> None:
    from elmhead.reports.sweep import report as write

    print(write(arguments.folder))
