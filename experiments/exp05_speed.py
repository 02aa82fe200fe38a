"""EXP-5: Duebook beside its peers, at equal durability, as ratios within each round.

Needs the `bench` extra; the PostgreSQL row also needs the server's programs. Every measurement has a process and a
store of its own. Control: Duebook against itself, whose ratio shows how much of a spread is noise.
"""

import argparse
import compileall
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duebook

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "experiments"), str(ROOT / "tests")]


class Row(NamedTuple):
    """Ours against the best of `theirs` in the same round. The ratio is above 1 where ours is better."""

    work: str
    ours: str
    theirs: tuple[str, ...]
    unit: str = "/s"
    target: str = ""


ROWS = [
    Row("Drain one-shots, SQLite", "drain", ("APScheduler", "huey drain"), target="10x"),
    Row("Drain async one-shots", "drain async", ("drain",), target="0.6x"),
    Row("Drain cron schedules, 20 zones", "drain cron", ("drain",), target="0.6x"),
    Row("Drain scattered cron schedules", "drain scattered", ("drain",)),
    Row("Drain one-shots, PostgreSQL", "drain on PostgreSQL", ("pgqueuer",), target="2x"),
    Row("Create one at a time", "create", ("huey create",), target="0.8x"),
    Row("Create from 16 threads", "create x16", ("huey create x16",), target="2x"),
    Row("Create in bulk", "bulk", ("huey create",), target="25x"),
    Row("Lateness, p50", "late 0", ("huey late 0",), "ms", "2 ms"),
    Row("Lateness, p99", "late 1", ("huey late 1",), "ms", "10 ms"),
    Row("Idle CPU", "idle 0", ("huey idle 0",), "s/min", "0.05 s/min"),
    Row("Idle memory", "idle 1", ("huey idle 1",), "MB", "45 MB"),
    Row("Import", "import", ("huey import",), "ms", "0.67x"),
    Row("Import and open a store", "start", ("huey start",), "ms"),
    Row("duebook list", "list", (), "ms", "200 ms"),
    Row("Control: the first row again", "drain again", ("drain",)),
]


def measurements(scale):
    """Each is a function of experiments/peers/sqlite.py, and its arguments after the store's path."""
    n, many, few, idle_s = int(30_000 * scale), int(100_000 * scale), int(4000 * scale), max(2, 20 * scale)
    return {
        "drain": ("drain_duebook", n),
        "APScheduler": ("drain_apscheduler", n),
        "huey drain": ("drain_huey", n),
        "drain again": ("drain_duebook", n),
        "drain async": ("drain_duebook_async", n),
        "drain cron": ("drain_duebook_cron", many),
        "drain scattered": ("drain_duebook_scattered", many),
        "create": ("create_duebook", few),
        "huey create": ("create_huey", few),
        "create x16": ("create_duebook", 2 * few, 16),
        "huey create x16": ("create_huey", 2 * few, 16),
        "bulk": ("create_duebook_in_bulk", many),
        "late": ("lateness_duebook", int(300 * scale)),
        "huey late": ("lateness_huey", int(300 * scale)),
        "idle": ("idle_duebook", many, idle_s),
        "huey idle": ("idle_huey", many, idle_s / 4),
        "import": ("import_only", "duebook"),
        "huey import": ("import_only", "huey"),
        "start": ("start_duebook",),
        "huey start": ("start_huey",),
        "list": ("list_duebook", many),
    }


def call(module, function, *arguments):
    return getattr(__import__(f"peers.{module}", fromlist=[function]), function)(*arguments)


def apart(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(call, arguments)


def one_round(scale, url, wanted):
    figures = {}
    for name, (function, *arguments) in measurements(scale).items():
        if name in wanted or f"{name} 0" in wanted:
            with tempfile.TemporaryDirectory() as folder:
                found = apart("sqlite", function, f"{folder}/store.db", *arguments)
            parts = {f"{name} {i}": part for i, part in enumerate(found)} if isinstance(found, tuple) else {}
            figures |= parts or {name: found}
    for name, function in (("drain on PostgreSQL", "drain_duebook"), ("pgqueuer", "drain_pgqueuer")):
        if name in wanted:
            figures[name] = apart("postgres", function, url, int(50_000 * scale))
    return figures


def ratios(row, rounds):
    if row.unit == "/s":
        return [each[row.ours] / max(each[name] for name in row.theirs) for each in rounds]
    return [min(each[name] for name in row.theirs) / each[row.ours] for each in rounds]


def figure(rounds, name, unit):
    value = statistics.median(each[name] for each in rounds)
    return f"{value:,.0f}/s" if unit == "/s" else f"{value:.3g} {unit}"


def peer_of(name):
    return "Duebook, first row" if name == "drain" else name.split()[0]


def print_table(rows, rounds):
    print("| Work | Duebook | Beside | Times better: median (range) | Target |\n|---|---|---|---|---|")
    for row in rows:
        theirs = "; ".join(f"{peer_of(name)} {figure(rounds, name, row.unit)}" for name in row.theirs)
        found = ratios(row, rounds) if row.theirs else []
        spread = f"{statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})" if found else ""
        print(f"| {row.work} | {figure(rounds, row.ours, row.unit)} | {theirs} | {spread} | {row.target} |")


def draw(rows, rounds, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.theirs and row.theirs != ("drain",)][::-1]
    chart = Figure(figsize=(8, 0.36 * len(rows) + 1), layout="constrained")
    axes = chart.subplots()
    for y, row in enumerate(rows):
        found = ratios(row, rounds)
        middle = statistics.median(found)
        axes.barh(y, middle - 1, left=1, height=0.6, color="#3b76af" if middle >= 1 else "#d1843b")
        axes.plot([min(found), max(found)], [y, y], color="black", linewidth=1)
        axes.annotate(f"{middle:.2g}x", (max(*found, 1), y), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(rows)), [row.work for row in rows])
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times better than the best peer (median and range; left of 1, the peer wins)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a tenth of the work, once")
    parser.add_argument("--only", default="", help="only the rows whose name holds this text")
    parser.add_argument("--chart", help="write a chart to this PNG file")
    options = parser.parse_args()
    rows = [row for row in ROWS if options.only.lower() in row.work.lower()]
    wanted = {name for row in rows for name in (row.ours, *row.theirs)}
    compileall.compile_dir(Path(duebook.__file__).parent, quiet=1)  # as an installation would have

    def run(url):
        scale, count = (0.1, 1) if options.quick else (1, options.rounds)
        return [one_round(scale, url, wanted) for _ in range(count)]

    if "pgqueuer" in wanted:
        from support.postgres import Server

        with Server() as server:
            rounds = run(server.url)
    else:
        rounds = run(None)
    print_table(rows, rounds)
    if options.chart:
        draw(rows, rounds, options.chart)


if __name__ == "__main__":
    main()
