"""What does a sheet of reasons cost to write as xlsx, over CSV? Updates the benchmarks page."""

import time
from functools import partial
from unittest.mock import patch

import numpy as np

import suite
from harness import argument_parser, run_jobs, write_table
from invase_service.cli import main
from invase_service.writers import formats

TABLES = ["housing", "adult", "credit", "ames"]
ROUNDS = 3


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def costs(name, arguments, folder):
    """CPU seconds for the whole command, and for its writing step alone, in each format."""
    table = suite.load(arguments.data, name)
    model, rows = suite.trained(table, arguments.work), folder / "rows.csv"
    table.test.to_csv(rows, index=False)
    write, writing, whole = formats.write, {".csv": [], ".xlsx": []}, {".csv": [], ".xlsx": []}

    def explain_then_write(parts, sheet, out):
        writing[out.suffix].append(seconds(write, list(parts), sheet, out))

    with patch.object(formats, "write", explain_then_write):
        for suffix in [*whole] * ROUNDS:
            command = ["explain", model, rows, "--reasons", 3, "--out", folder / f"out{suffix}"]
            whole[suffix].append(seconds(main, list(map(str, command))))
    return {
        step: np.median(times[".xlsx"]) / np.median(times[".csv"])
        for step, times in [("Writing alone", writing), ("Reading, explaining and writing", whole)]
    }


if __name__ == "__main__":
    arguments = argument_parser(__doc__).parse_args()
    jobs = {f"sheets-{name}": partial(costs, name, arguments) for name in TABLES}
    results = list(run_jobs(jobs, arguments).values())
    ratios = {step: [result[step] for result in results] for step in results[0]}
    rows = [[s, f"{np.median(r):.1f}", f"{min(r):.1f} to {max(r):.1f}"] for s, r in ratios.items()]
    write_table("benchmarks.md", "sheets", ["xlsx over CSV", "Median", "Range"], rows)
