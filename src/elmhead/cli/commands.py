"""`elmhead`: the commands for a trained model."""

import argparse
import os
import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from elmhead.cli import MISTAKES, debugging, quieten, tune_process
from elmhead.run_folder import MODEL, model_file

if TYPE_CHECKING:
    from elmhead.model import Model


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("elmhead", description="Use a model that elmhead-train wrote.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(action: object, text: str, takes_model: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(action.__name__, help=text, description=text)  # type: ignore[attr-defined]
        added.set_defaults(action=action, decimal=None)
        if takes_model:
            added.add_argument("model", type=Path, metavar="MODEL", help=f"a {MODEL}, or its run's folder")
            added.add_argument("--module", metavar="package.Class", help="builds your own network, given no arguments")
        return added

    predicting = command(predict, "write predictions to standard output")
    predicting.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="files, folders or tables")
    predicting.add_argument("--format", choices=("csv", "jsonl"), default="csv", help="default: csv")
    predicting.add_argument(
        "--top-k", type=int, default=1, metavar="K", help="a line for each of the K likeliest classes"
    )
    updating = command(update, "learn new rows and classes, in place")
    updating.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="class folders, a table or an .npz")
    updating.add_argument("--forget", action="store_true", help="remove these rows instead")
    updating.add_argument("--label", help="the class of all these inputs, which then need no class folders")
    for one in (predicting, updating):
        one.add_argument("--decimal", choices=("point", "comma"), help="for a table that does not show its own")
    command(export, "write the backbone and head as one ONNX graph").add_argument("out", type=Path, metavar="OUT")
    listing = command(layers, "print a backbone's layer numbers, names and shapes", takes_model=False)
    listing.add_argument(
        "backbone", metavar="BACKBONE", help="vgg16, rnn, ..., a timm or Hugging Face name, or a model"
    )
    listing.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as backbone.width=0.25")
    command(report, "rank and plot a sweep", takes_model=False).add_argument("folder", type=Path, metavar="SWEEP_DIR")
    return top


def _model_path(arguments: argparse.Namespace) -> Path:
    path = model_file(arguments.model)
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    return path


def _named(target: str) -> object:
    """The class or function that a user names, such as `package.Class`; it may be in the working folder."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {target}: {error}") from error


def _load(arguments: argparse.Namespace) -> "Model":
    path = _model_path(arguments)
    from elmhead.backbones.custom import instance
    from elmhead.model import load

    model = load(path, instance(_named(arguments.module)) if arguments.module else None)
    model.decimal = arguments.decimal
    return model


def predict(arguments: argparse.Namespace) -> None:
    from elmhead.cli.predictions import write_predictions

    if arguments.top_k < 1:
        raise ValueError(f"--top-k must be 1 or more; got {arguments.top_k}.")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    write_predictions(_load(arguments), arguments.inputs, arguments.format, arguments.top_k, sys.stdout)


def update(arguments: argparse.Namespace) -> None:
    from filelock import FileLock

    path = _model_path(arguments).resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):  # a second update waits, then starts from the first's result
        for leftover in path.parent.iterdir():
            if leftover.name.startswith(f".{path.name}.") and leftover.suffix == ".partial":
                leftover.unlink()
        model, skipped = _load(arguments), 0
        rows, classes = model.head.rows_seen, set(model.classes_.tolist())
        for inputs in arguments.inputs:
            labels = None if arguments.label is None else [arguments.label] * len(inputs := model.open(inputs))
            if arguments.forget:
                skipped += model.forget(inputs, labels)
            else:
                model.update(inputs, labels)
        if model.head.rows_seen == rows:
            raise ValueError("The model has learned none of these rows, with these labels.")
        model.save(path)
    change, total = abs(model.head.rows_seen - rows), model.head.rows_seen
    print(f"{'Forgot' if arguments.forget else 'Learned'} {change:,} rows; the model now holds {total:,}.")
    if changed := sorted(classes ^ set(model.classes_.tolist())):
        print(f"{'Removed' if arguments.forget else 'New'} classes: {', '.join(map(str, changed))}.")
    if skipped:
        print(f"Skipped {skipped:,} rows that it had not learned, such as validation and test rows.")


def export(arguments: argparse.Namespace) -> None:
    if arguments.out.suffix.lower() != ".onnx":
        raise ValueError(f"OUT must end in .onnx; got {arguments.out}.")
    model = _load(arguments)
    from elmhead.model.export import export as write

    difference = write(model, arguments.out)
    print(f"Wrote {arguments.out}. onnxruntime's scores are within {difference:.0e} of the model's.")


def layers(arguments: argparse.Namespace) -> None:
    from elmhead.cli.layers import layers_of

    print(layers_of(arguments.backbone, arguments.overrides))


def report(arguments: argparse.Namespace) -> None:
    from elmhead.reports.sweep import report as write

    print(write(arguments.folder))


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    quieten()
    tune_process()
    try:
        arguments.action(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MISTAKES as error:
        if debugging():
            raise
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
