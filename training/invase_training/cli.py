"""`invase train`. Importing this needs no torch, so that the options can be listed without it."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, get_args

from invase_service.bundle.manifest import Attribution, Method
from invase_service.bundle.mirror import Mirror, location
from invase_service.cli import ALARM, add_file_options
from invase_service.errors import ModelRejected, needs_extra
from invase_service.evaluation.model_summary import summarise
from invase_training.core.settings import BACKBONE, Device, Task
from invase_training.next_steps import next_steps


def add_command(commands: Any) -> None:
    parser = commands.add_parser("train", help="train a model on a table, text or images")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("data", metavar="DATA", help="a table file, or a folder with a sub-folder for each class")
    add("--out", required=True, metavar="models/NAME", help="the model's folder or URL")
    add("--target", metavar="COLUMN", help="the column to predict, or your model's true labels")
    add(
        "--text", metavar="COLUMN", help="learn from this column alone, and explain it by its words"
    )
    columns = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("--predictions", **columns, help="the outputs of a model to explain")
    add("--model", help="a LightGBM, XGBoost, CatBoost, skops or ONNX file, or an MLflow model")
    add("--trust-pickle", action="store_true", help="let --model be a pickle, which can run code")
    add("--model-categories", metavar="FILE", help="the names of its category codes, as JSON")
    add("--model-input", **columns, dest="model_inputs", help="a column that it takes, in order")
    add("--time", metavar="COLUMN", help="audit on the latest rows by this column")
    add("--group", metavar="COLUMN", help="keep rows that share its value on one side of a split")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--test", metavar="FILE", help="audit on this table, and train on all of DATA")
    add("--wording", metavar="FILE", help="labels, groups and special values, as TOML")
    add("--task", choices=get_args(Task), default="auto", help="default: auto")
    add("--positive", metavar="CLASS", help="of two classes, the one that a decision is about")
    add(
        "--cutoff",
        type=float,
        metavar="P",
        help="its probability from which it is the label; default: 0.5",
    )
    add("--drop", **columns, help="leave a column out")
    add("--categorical", **columns, help="read a column as categories")
    add("--numeric", **columns, help="read a column as numbers, and what is not one as missing")
    add("--method", choices=get_args(Method), default="staged", help="default: staged")
    add("--attribution", choices=get_args(Attribution), help="what reasons describe by default")
    add("--penalty", default="auto", metavar="auto|NUMBER", help="nats per selected feature")
    add("--max-features", type=int, metavar="K", help="the most features in an explanation")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--device", choices=get_args(Device), default="auto", help="for images; default: auto")
    add(
        "--backbone",
        default=BACKBONE,
        help="a pretrained model's name or folder: DINOv2 for images, an encoder for text",
    )
    add("--effort", type=float, default=1.0, help="scales training's steps; 0.2 for a first look")
    add("--strict", action="store_true", help="after a serious finding, publish nothing and exit 3")
    add("--json", action="store_true", help="print one JSON object, and the summary on stderr")
    add_file_options(parser)


def run(arguments: argparse.Namespace) -> int:
    with needs_extra("train"):
        from invase_training.api import train
    options = {key: value for key, value in vars(arguments).items() if key not in ("run", "json")}
    try:
        explainer = train(**options)
    except ModelRejected as rejection:
        print(f"invase: {rejection}", file=sys.stderr)
        if arguments.json:
            print(json.dumps(rejection.details))
        return ALARM
    mirror, summary_stream = Mirror.of(arguments.out), sys.stderr if arguments.json else sys.stdout
    model = mirror.folder if mirror else Path(arguments.out)
    summary = summarise(model / explainer.version)
    print(summary.replace(str(model), location(model), 1), file=summary_stream)
    print(f"\n{next_steps(model, explainer.version)}", file=summary_stream)
    if arguments.json:
        print(json.dumps(explainer.inspect()))
    return 0
