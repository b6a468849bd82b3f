"""Run the chosen groups, save their figures and write the page."""

import argparse
import importlib
import signal
import sys
import time
import traceback

from benchmarks.harness import environments, machine, page, results
from benchmarks.harness.bench import Bench
from benchmarks.harness.cells import Cell
from benchmarks.harness.wording import console_lines

GROUPS = (
    *("fits", "sparse", "serving", "uploads", "small_fits", "callers", "large"),
    *("statistics", "groups", "panels", "choosing", "lasso", "formulas", "losses"),
    *("kinds", "group_serving", "fleet", "operations", "cluster"),
)
_MOST_CELL_SECONDS = 300


def _group_names(text):
    names = text.split(",")
    if unknown := set(names) - set(GROUPS):
        raise argparse.ArgumentTypeError(f"no group named {', '.join(sorted(unknown))}")
    return names


def _arguments():
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("--only", type=_group_names, default=GROUPS, metavar="GROUPS", help=", ".join(GROUPS))
    add("--cells", default="", metavar="SUBSTRING", help="only the cells whose name holds this")
    add("--no-peers", action="store_true", help="measure Fitline alone")
    add("--quick", action="store_true", help="tiny sizes, to check that every cell works")
    add("--trial", action="store_true", help="leave the published results and page as they are")
    add("--seed", type=int, default=0, help="draws the data and some of the shapes")
    add("--list", action="store_true", help="print the cells' names and stop")
    add("--page", action="store_true", help="rewrite the page from the saved results and stop")
    return parser.parse_args()


def _give_up(*_):
    raise RuntimeError(f"The cell took over {_MOST_CELL_SECONDS} s.")


def _measure(bench, name, plan):
    started = time.perf_counter()
    signal.alarm(_MOST_CELL_SECONDS)
    try:
        cell = plan().finish()
    except Exception as error:  # One broken cell should not cost the rest of a long run.
        traceback.print_exc()
        cell = Cell("", {}, failure=type(error).__name__)
    signal.alarm(0)
    if cell.failure:  # It may have left a server dead or busy.
        bench.start_afresh()
    print(console_lines(name, cell, time.perf_counter() - started), flush=True)
    return cell


def _run_group(name, group, arguments, place):
    """Whatever stops the group, the cells that it has measured are saved."""
    cells = {}
    environments.used.clear()
    with Bench(arguments.seed, arguments.quick, with_peers=not arguments.no_peers) as bench:
        plans = {title: plan for title, plan in group.plans(bench) if arguments.cells in title}
        if plans:
            print(f"\n== {group.TITLE}", flush=True)
        if arguments.list:
            print("".join(f"{title}\n" for title in plans), end="")
            return []
        try:
            for title, plan in plans.items():
                cells[title] = _measure(bench, title, plan)
        finally:
            if cells:
                partly = bool(arguments.cells) or len(cells) < len(plans)
                results.save(place, name, machine.describe_run(arguments.seed), cells, partly)
    return list(cells.values())


def main():
    arguments = _arguments()
    # Unwind on SIGTERM as on Ctrl-C, so that servers stop and files go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    signal.signal(signal.SIGALRM, _give_up)
    groups = {name: importlib.import_module(f"benchmarks.groups.{name}") for name in GROUPS}
    trial = arguments.trial or arguments.quick or arguments.no_peers
    place = results.TRIAL if trial else results.PUBLISHED
    measured, broken = [], []
    for name in [] if arguments.page else arguments.only:
        try:
            measured += _run_group(name, groups[name], arguments, place)
        except Exception:
            traceback.print_exc()
            broken.append(name)
    if arguments.list:
        return 0
    if not (measured or broken or arguments.page):
        sys.exit(f"No cell's name holds {arguments.cells!r}. See --list.")
    print(f"\nWrote {page.write(place, groups)}")
    failed = sum(bool(cell.failure) for cell in measured)
    missed = sum(not verdict.met for cell in measured for verdict in cell.verdicts)
    print(f"{len(measured)} cells measured, {failed} failed; {missed} targets missed.")
    if broken:
        print(f"These groups did not end well: {', '.join(broken)}.")
    return 1 if failed or broken else 0


if __name__ == "__main__":
    sys.exit(main())
