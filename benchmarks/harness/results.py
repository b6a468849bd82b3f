"""Saved figures: one JSON file for each group, so that a group can be run again alone."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.harness.cells import Cell
from benchmarks.harness.environments import ROOT


@dataclass(frozen=True)
class Place:
    results: Path
    docs: Path


PUBLISHED = Place(ROOT / "benchmarks" / "results", ROOT / "docs")
# For runs that are tiny or have no peers, which must never replace the published figures.
TRIAL = Place(ROOT / "benchmarks" / ".trial", ROOT / "benchmarks" / ".trial")


@dataclass
class Saved:
    run: dict
    cells: dict[str, Cell]


_SAVED = TypeAdapter(Saved)


def load(place, group):
    path = place.results / f"{group}.json"
    return _SAVED.validate_json(path.read_bytes()) if path.exists() else None


def save(place, group, run, cells, merge):
    """With `merge`, keep the group's other cells if they came from the same seed and hardware."""
    earlier = load(place, group) if merge else None
    if earlier and any(earlier.run[key] != run[key] for key in ("seed", "hardware")):
        print(f"Not saved: the other {group} cells came from another seed or machine.")
        return
    if earlier:
        run = run | {"versions": earlier.run["versions"] | run["versions"]}
        cells = earlier.cells | cells
    place.results.mkdir(exist_ok=True)
    text = _SAVED.dump_json(Saved(run, cells), indent=1, exclude_defaults=True)
    (place.results / f"{group}.json").write_bytes(text + b"\n")
