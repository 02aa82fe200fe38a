"""EXP-5: Duebook beside its peers, at equal durability, as ratios within each round. Exits 1 if a target is missed.

Needs the `bench` extra and PostgreSQL's programs. Every measurement has a process and a store of its own.
Control: Duebook against itself, whose ratio shows how much of a spread is noise.
"""

import argparse
import compileall
import importlib
import importlib.util
import multiprocessing
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

import duebook

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "experiments"), str(ROOT / "tests")]

MORE_IS_BETTER = ("/s", "%")
FLAT = 0.8


class Run(NamedTuple):
    """A function of experiments/peers, called with a new store, `system` if it is one of `live`, and `size`."""

    function: str
    size: int
    least: int  # its size under --quick
    system: str = "Duebook"
    postgres: bool = False
    options: tuple = ()

    def by(self, system, smaller=1):
        return self._replace(system=system, size=self.size // smaller, least=self.least // smaller)

    def having(self, system="Duebook", **options):
        return self._replace(system=system, options=(*self.options, *options.items()))


class Row(NamedTuple):
    """`times` is how many times better than the first of `theirs` ours must be, and `bound` its worst allowed figure.

    `part` chooses among the figures of a run that gives several.
    """

    name: str
    work: str
    unit: str
    ours: Run
    theirs: tuple[Run, ...] = ()
    times: float | None = None
    bound: float | None = None
    part: str | None = None


def on_postgres(run, slower=1):
    """A load for Duebook, and the same for its peers there. `slower` shrinks procrastinate's share of it."""
    run = run._replace(postgres=True)
    return run, (run.by("pgqueuer"), run.by("procrastinate", slower))


def on_sqlite(run):
    return run, (run.by("huey"), run.by("honker"))


NETWORK = Run("live.across_a_network", 200, 40)
STEADY = Run("live.steady_cpu", 2000, 400)
THOUSAND = Run("live.waiting", 60_000, 20_000).having(at_once=1000)
TEN = Run("live.waiting", 1000, 300).having(at_once=10)
LATE = Run("live.lateness", 300, 60)
CROWD = Run("jobs.at_once", 1000, 100, postgres=True)
DRAIN = Run("sqlite.drain_duebook", 30_000, 10_000)
CRON = Run("sqlite.drain_duebook_cron", 100_000, 20_000)
CREATE = Run("sqlite.create_duebook", 4000, 1000)
HUEY_CREATE = Run("sqlite.create_huey", 4000, 1000, "huey")
IDLE, HUEY_IDLE = Run("sqlite.idle_duebook", 20, 3), Run("sqlite.idle_huey", 5, 3, "huey")
ONE_SHOTS = DRAIN._replace(system="one-shots")
HONKER_DRAIN = Run("sqlite.drain_honker", 30_000, 10_000, "honker")

# fmt: off
ROWS = [
    Row("trips", "Round trips from add to settled, PostgreSQL", "", *on_postgres(NETWORK), bound=8, part="trips"),
    Row("trips-add", "Round trips of an add, PostgreSQL", "", *on_postgres(NETWORK), bound=1, part="add trips"),
    Row("late-pg", "Lateness with 1 ms to PostgreSQL, p50", "ms", *on_postgres(NETWORK), times=1, part="late"),
    Row("add-pg", "One add, PostgreSQL", "ms", *on_postgres(Run("live.one_add", 3000, 1000)), times=0.8),
    Row("cpu-pg", "CPU for a task at 200 a second, PostgreSQL", "µs", *on_postgres(STEADY), times=1),
    Row("cpu-sqlite", "CPU for a task at 200 a second, SQLite", "µs", *on_sqlite(STEADY), times=1),
    Row("producer", "One producer flat out beside a worker, SQLite", "/s",
        *on_sqlite(Run("live.flat_out", 6000, 1500)), times=1),
    Row("async-sqlite", "Tasks that wait 50 ms, 1,000 at once, SQLite: share of the ideal", "%",
        THOUSAND, (THOUSAND.by("asyncio"),), bound=66, part="share"),
    Row("async-pg", "The same, PostgreSQL", "%", *on_postgres(THOUSAND, 10), times=2, bound=66, part="share"),
    Row("async-ten", "CPU for such a task, 10 at once, PostgreSQL", "µs", *on_postgres(TEN), times=1, part="cpu"),
    Row("jobs", "Jobs started and recorded", "/s",
        Run("jobs.starts_duebook", 1000, 200), (Run("jobs.starts_subprocess", 1000, 200, "subprocess"),), times=0.2),
    Row("jobs-at-once", "Of 1,000 jobs at once on PostgreSQL, those that run", "%", CROWD, bound=100, part="share"),
    Row("jobs-memory", "Memory for each of them", "MB", CROWD, bound=2, part="memory"),
    Row("jobs-connections", "Connections for all of them", "", CROWD, bound=20, part="connections"),
    Row("flat-names", "CPU for a task with 5,000 task names", "µs",
        STEADY.having(names=5000), (STEADY.having("one name"),), times=FLAT),
    Row("flat-queues", "CPU for a task after 5,000 emptied queues", "µs",
        STEADY.having(emptied=5000), (STEADY.having("one queue"),), times=FLAT),
    Row("drain-pg", "Drain one-shots while pruning, PostgreSQL", "/s",
        Run("postgres.drain_duebook", 50_000, 15_000, postgres=True),
        (Run("postgres.drain_pgqueuer", 50_000, 15_000, "pgqueuer", True),
         Run("postgres.drain_procrastinate", 3000, 400, "procrastinate", True)), times=2),
    Row("drain-sqlite", "Drain one-shots, SQLite", "/s", DRAIN,
        (Run("sqlite.drain_apscheduler", 30_000, 2000, "APScheduler"), Run("sqlite.drain_huey", 30_000, 2000, "huey")),
        times=15),
    Row("drain-honker", "The same, beside a queue that keeps no history", "/s", DRAIN, (HONKER_DRAIN,)),
    Row("drain-async", "Drain async one-shots", "/s",
        DRAIN._replace(function="sqlite.drain_duebook_async"), (ONE_SHOTS,), times=0.6),
    Row("drain-cron", "Drain cron schedules, 20 zones", "/s", CRON, (ONE_SHOTS,), times=0.6),
    Row("drain-scattered", "Drain scattered cron schedules", "/s",
        CRON._replace(function="sqlite.drain_duebook_scattered"), (ONE_SHOTS,), times=0.7),
    Row("create", "Create one at a time, SQLite", "/s", CREATE, (HUEY_CREATE,), times=0.8),
    Row("create-threads", "Create from 16 threads", "/s",
        CREATE.having(threads=16), (HUEY_CREATE.having("huey", threads=16),), times=2),
    Row("create-bulk", "Create in bulk", "/s",
        Run("sqlite.create_duebook_in_bulk", 100_000, 30_000), (HUEY_CREATE,), times=25),
    Row("late-p50", "Lateness on SQLite, p50", "ms", *on_sqlite(LATE), bound=2, part="p50"),
    Row("late-p99", "Lateness on SQLite, p99", "ms", *on_sqlite(LATE), bound=10, part="p99"),
    Row("idle-cpu", "Idle CPU", "s/min", IDLE, (HUEY_IDLE,), bound=0.05, part="cpu"),
    Row("idle-memory", "Idle memory", "MB", IDLE, (HUEY_IDLE,), bound=45, part="memory"),
    Row("start", "Import and open a store", "ms",
        Run("sqlite.start_duebook", 7, 3), (Run("sqlite.start_huey", 7, 3, "huey"),)),
    Row("list", "duebook list", "ms", Run("sqlite.list_duebook", 100_000, 20_000), bound=200),
    Row("control", "Control: the SQLite drain again", "/s", DRAIN.having(again=True), (ONE_SHOTS,)),
]
# fmt: on
OWN = ("Duebook", "one-shots", "one name", "one queue")


def identity(run):
    """Duebook is measured once, under whichever names the rows know that run."""
    return run._replace(system="Duebook") if run.system in OWN else run


def call(run, where, size):
    module, _, name = run.function.partition(".")
    options = {name: value for name, value in run.options if name != "again"}
    system = [run.system] if module == "live" else []
    return getattr(importlib.import_module(f"peers.{module}"), name)(where, *system, size, **options)


def measure(run, url, quick):
    from peers.postgres import new_database

    with ExitStack() as stack:
        where = stack.enter_context(new_database(url) if run.postgres else tempfile.TemporaryDirectory())
        process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        where = where if run.postgres else f"{where}/store.db"
        return process.submit(call, run, where, run.least if quick else run.size).result()


def figures(row, run, rounds):
    found = [each[identity(run)] for each in rounds]
    return [each[row.part] for each in found] if row.part else found


def ratios(row, rounds):
    """Above 1 where ours is better."""
    pairs = zip(figures(row, row.ours, rounds), figures(row, row.theirs[0], rounds), strict=True)
    return [ours / theirs if row.unit in MORE_IS_BETTER else theirs / ours for ours, theirs in pairs]


def is_met(row, rounds):
    ours = statistics.median(figures(row, row.ours, rounds))
    within = row.bound is None or (ours >= row.bound if row.unit in MORE_IS_BETTER else ours <= row.bound)
    return within and (row.times is None or statistics.median(ratios(row, rounds)) >= row.times)


def written(value, unit):
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + (
        unit if unit in ("", "/s", "%") else f" {unit}"
    )


def table_line(row, rounds):
    def figure(run):
        return written(statistics.median(figures(row, run, rounds)), row.unit)

    theirs = "; ".join(f"{run.system} {figure(run)}" for run in row.theirs)
    found = ratios(row, rounds) if row.theirs else []
    spread = f"{statistics.median(found):.2f} ({min(found):.2f} to {max(found):.2f})" if found else ""
    targets = [written(row.bound, row.unit)] if row.bound else []
    target = " and ".join([*targets, *([f"{row.times:g}x"] if row.times else [])])
    verdict = "" if is_met(row, rounds) else ": missed"
    return f"| {row.work} | {figure(row.ours)} | {theirs} | {spread} | {target}{verdict} |"


def draw(rows, rounds, path):
    from matplotlib.figure import Figure

    rows = [
        row for row in rows if row.theirs and row.theirs[0].system not in (*OWN, "asyncio", "subprocess")
    ][::-1]
    chart = Figure(figsize=(10, 0.32 * len(rows) + 1), layout="constrained")
    axes = chart.subplots()
    for y, row in enumerate(rows):
        found = ratios(row, rounds)
        middle = statistics.median(found)
        axes.barh(y, middle - 1, left=1, height=0.6, color="#3b76af" if middle >= 1 else "#d1843b")
        axes.plot([min(found), max(found)], [y, y], color="black", linewidth=1)
        words = f"{middle:.2g}x {row.theirs[0].system}"
        axes.annotate(words, (max(*found, 1), y), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(rows)), [row.work for row in rows])
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times better than the peer (median and range; left of 1, the peer wins)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=100)


def chosen_rows(parser, options):
    rows = [row for row in ROWS if any(row.name.startswith(name) for name in options.rows.split(","))]
    if not rows:
        parser.error(
            f"no row starts with {options.rows!r}. The rows are {', '.join(row.name for row in ROWS)}."
        )
    if options.one_peer:
        return [row._replace(theirs=row.theirs[:1]) for row in rows]
    if importlib.util.find_spec("honker") is None:
        print("honker is not installed, so it is left out.", file=sys.stderr)
        return [
            row._replace(theirs=tuple(run for run in row.theirs if run.system != "honker")) for row in rows
        ]
    return rows


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Rows: {', '.join(row.name for row in ROWS)}."
    )
    parser.add_argument("--rounds", type=int, help="default: 3, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="less work in each row")
    parser.add_argument("--rows", default="", help="only those whose names start so, such as trips,drain")
    parser.add_argument(
        "--one-peer", action="store_true", help="only the peer by which a row's target is set"
    )
    parser.add_argument("--chart", help="write a chart to this PNG file")
    options = parser.parse_args()
    rows = chosen_rows(parser, options)
    runs = dict.fromkeys(identity(run) for row in rows for run in (row.ours, *row.theirs))
    compileall.compile_dir(Path(duebook.__file__).parent, quiet=1)  # as an installation would have
    from support.postgres import Server

    with Server() if any(run.postgres for run in runs) else nullcontext() as server:
        rounds = [
            {run: measure(run, server and server.url, options.quick) for run in runs}
            for _ in range(options.rounds or (1 if options.quick else 3))
        ]
    print(
        "| Work | Duebook | Beside | Times better than the first: median (range) | Target |\n|---|---|---|---|---|"
    )
    for row in rows:
        print(table_line(row, rounds))
    if options.chart:
        draw(rows, rounds, options.chart)
    return 0 if all(is_met(row, rounds) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
