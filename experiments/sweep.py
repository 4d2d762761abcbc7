"""Train each flagfile with each seed, then report on all the runs.

Usage: python experiments/sweep.py --data=SOURCE --out=DIR [--seeds=1,2,3] FLAGFILE...

Run it again at any time: finished runs are left as they are, broken ones resume, and evaluations are reused.
DIR gets a folder NAME/SEED for each run, `vhred report`'s report.html and report.csv, and summary.md, which has a row
for each flagfile.
"""

import collections
import csv
import shlex
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from vhred_jax.reporting.exports import markdown_text
from vhred_jax.reporting.table import number_text
from vhred_jax.runs.folder import RunFolder
from vhred_jax.runs.logs import read_metrics

_COLUMNS = "perplexity,whole_dialogue_perplexity_bound,kl_nats_per_reply,latent_gain_nats_per_reply,active_units"

DATA = flags.DEFINE_string("data", "", "The corpus, if the flagfiles name none.")
OUT = flags.DEFINE_string("out", None, "The folder for the runs and reports.", required=True)
SEEDS = flags.DEFINE_list("seeds", "1,2,3", "Each flagfile is trained once with each.")
TRAIN = flags.DEFINE_string(
    "train", "", "More flags for `vhred train`, parted by spaces. A flagfile here applies first."
)
REPORT = flags.DEFINE_string("report", "", "More flags for `vhred report`, parted by spaces.")
COLUMNS = flags.DEFINE_list(
    "columns", f"{_COLUMNS},distinct_2,bleu", "The figures in summary.md; - where a run has none."
)


def vhred(*arguments: str) -> bool:
    """In a process of its own, so that one run's crash spares the others."""
    print("vhred", shlex.join(arguments), file=sys.stderr, flush=True)
    with subprocess.Popen([sys.executable, "-m", "vhred_jax", *arguments]) as process:
        try:
            return process.wait() == 0
        except KeyboardInterrupt:
            process.wait()  # the terminal has told it too, and it is saving
            sys.exit("Interrupted. Run the same command to go on.")


def summary(report: Path, runs: dict[str, list[Path]], columns: Sequence[str]) -> str:
    """Means and standard deviations over the seeds."""
    by_run: dict[str, dict[str, float]] = collections.defaultdict(dict)  # in the order given to the report
    with report.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            by_run[row["run"]][row["figure"]] = float(row["value"])
    figures, rows = iter(by_run.values()), [["flagfile", "seeds", "train_seconds", *columns]]
    rows.append(["---"] * len(rows[0]))
    for name, workdirs in runs.items():
        seeds = [
            next(figures) | {"train_seconds": read_metrics(RunFolder(each))[-1]["train_seconds"]} for each in workdirs
        ]
        cells = [_spread([each[column] for each in seeds if column in each]) for column in rows[0][2:]]
        rows.append([markdown_text(name), str(len(seeds)), *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _spread(values: list[float]) -> str:
    if not values:
        return "-"
    mean = number_text(statistics.fmean(values))
    return mean if len(set(values)) == 1 else f"{mean} ± {statistics.stdev(values):.{len(mean.partition('.')[2])}f}"


def main(argv: list[str]) -> None:
    flagfiles, out = {Path(each).stem: each for each in argv[1:]}, Path(OUT.value).expanduser()
    if not flagfiles or len(flagfiles) < len(argv) - 1:
        raise app.UsageError("Give one or more flagfiles, with different names.")
    if missing := [each for each in flagfiles.values() if not Path(each).is_file()]:
        raise app.UsageError(f"The flagfile {missing[0]} does not exist.")
    if any("," in str(out / name) for name in flagfiles):
        raise app.UsageError("`vhred report` parts folders by commas, so --out and the flagfiles' names can hold none.")
    shared = [f"--data={DATA.value}"] * bool(DATA.value) + shlex.split(TRAIN.value)
    finished, failed = collections.defaultdict(list), []
    for name, flagfile in flagfiles.items():
        for seed in dict.fromkeys(SEEDS.value):
            workdir = out / name / seed
            if vhred("train", *shared, f"--flagfile={flagfile}", f"--seed={seed}", f"--workdir={workdir}"):
                finished[name].append(workdir)
            else:
                failed.append(str(workdir))
    if finished:
        workdirs = ",".join(str(each) for own in finished.values() for each in own)
        if not vhred(
            "report", f"--workdir={workdirs}", f"--out={out}/report.html,{out}/report.csv", *shlex.split(REPORT.value)
        ):
            sys.exit(1)
        (out / "summary.md").write_text(table := summary(out / "report.csv", finished, COLUMNS.value), "utf-8")
        print(table, end="")
    if failed:
        sys.exit(f"These runs failed, and are left out: {', '.join(failed)}. Their errors are above.")


if __name__ == "__main__":
    app.run(main)
