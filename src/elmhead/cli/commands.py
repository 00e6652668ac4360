"""`elmhead`: the commands for a trained model. Each one's module is imported only when it runs, so help is instant."""

import argparse
import os
import pkgutil
import sys
from contextlib import nullcontext
from pathlib import Path

from elmhead.cli import MISTAKES, debugging, escape_unprintable, tune_process
from elmhead.formats import printable
from elmhead.noise import hushed
from elmhead.run_folder import MODEL, model_file

LABELLED = "class folders, a table with the target column, or an .npz with x and y"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("elmhead", description="Use a model that elmhead-train wrote.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(action: str, text: str, model: str | None = "MODEL") -> argparse.ArgumentParser:
        added = commands.add_parser(action.partition(":")[2], help=text, description=text)
        added.set_defaults(action=action, decimal=None, target=None, skip_unreadable=False, module=None, precision=None)
        if model:
            added.add_argument("model", type=Path, metavar=model, help=f"a {MODEL}, or its run's folder")
            added.add_argument("--module", metavar="package.Class", help="builds your own network, given no arguments")
        return added

    predict = command("predictions:predict", "write predictions to standard output")
    predict.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="files, folders or tables; - answers each line of input"
    )
    predict.add_argument("--top-k", type=int, metavar="K", help="a line for each of the K likeliest classes")
    predict.add_argument("--unknown", metavar="LABEL", help="answer this for inputs unlike those that were learned")
    predict.add_argument(
        "--refuse", type=float, default=0.05, metavar="SHARE", help="of ordinary inputs that --unknown takes (0.05)"
    )

    evaluate = command("judging:evaluate", "score the model on labelled rows")
    evaluate.add_argument("--html", type=Path, metavar="OUT", help="also write a page with the wrong and suspect rows")
    evaluate.add_argument("--format", choices=("text", "json"), default="text", help="default: text")
    audit = command("judging:audit", "list the labels that the model doubts, the most suspect first")
    audit.add_argument("--top", type=int, metavar="N", help="list N rows; by default, all that it disagrees with")
    for one in (evaluate, audit):
        one.add_argument("inputs", type=Path, metavar="INPUT", help=LABELLED)
    command("info:info", "say what a model file holds")

    update = command("changes:update", "learn new rows and classes, in place")
    update.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help=LABELLED)
    update.add_argument("--label", help="the class of all these inputs, which then need no class folders")
    either = update.add_mutually_exclusive_group()
    either.add_argument("--forget", action="store_true", help="remove these rows instead")
    either.add_argument("--again", action="store_true", help="learn even rows that were learned before")
    classes = command("changes:classes", "list, rename, join or retire classes, in place")
    classes.add_argument(
        "--rename", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help="an existing NEW joins the two"
    )
    classes.add_argument("--retire", action="append", default=[], metavar="CLASS", help="never predict it again")
    merge = command("changes:merge", "join copies of one model that were updated apart", model="BASE")
    merge.add_argument("copies", type=Path, nargs="+", metavar="COPY", help="each began as a copy of BASE")
    merge.add_argument("--out", type=Path, required=True, help="a new file, or one of those that are merged")

    for one in (predict, audit):
        one.add_argument("--format", choices=("csv", "jsonl"), default="csv", help="default: csv")
    for one in (evaluate, audit, update):
        one.add_argument("--target", metavar="COLUMN", help="the column of labels, if not named as in training")
    for one in (predict, evaluate, audit, update):
        one.add_argument(
            "--precision", choices=("auto", "float32"), help="of a pretrained backbone; default: as trained"
        )
        one.add_argument("--decimal", choices=("point", "comma"), help="for a table that does not show its own")
        one.add_argument("--skip-unreadable", action="store_true", help="go past a broken file, and name it")

    export = command("others:export", "write the backbone and head as one ONNX graph")
    export.add_argument("out", type=Path, metavar="OUT")
    layers = command("others:layers", "print a backbone's layer numbers, names and shapes", model=None)
    layers.add_argument("backbone", metavar="BACKBONE", help="vgg16, rnn, ..., a timm or Hugging Face name, or a model")
    layers.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as backbone.width=0.25")
    report = command("others:report", "rank and plot a sweep", model=None)
    report.add_argument("folder", type=Path, metavar="SWEEP_DIR")
    return top


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    tune_process()
    escape_unprintable()
    try:
        if "model" in arguments and not (path := model_file(arguments.model)).is_file():  # before the slow imports
            raise FileNotFoundError(f"There is no model file {path}.")
        with nullcontext() if debugging() else hushed():
            status = pkgutil.resolve_name(f"elmhead.cli.{arguments.action}")(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MISTAKES as error:
        if debugging():
            raise
        print("Error:", printable(str(error), keep="\n"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
