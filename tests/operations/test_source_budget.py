"""Without a cluster, every file of a `source` is read within the worker's memory budget."""

from contextlib import closing

import numpy as np
import pytest

from fitline.options import FitOptions
from service.design.rows.reading import training_rows
from service.runtime.budgets import Resources
from service.runtime.errors import TooLargeError, UnavailableError
from service.runtime.settings import MIB, Settings
from service.runtime.workspace import Workspace
from service.tables.request import RowRequest


@pytest.fixture
def resources(tmp_path):
    """Its data root has a small file, and then a large one."""
    lines = [f"{x},{y}\n" for x, y in np.random.default_rng(0).normal(size=(1000, 2))]
    for name, repeats in (("a.csv", 1), ("b.csv", 100)):
        (tmp_path / name).write_text("x,y\n" + "".join(lines) * repeats)
    return Resources(Settings(data_roots=str(tmp_path), memory_bytes=200 * MIB))


def test_a_later_file_counts_while_it_is_read_and_no_longer(resources):
    request = RowRequest(FitOptions(source="*.csv", target="y"), None)
    memory = resources.memory

    def read_again():
        return dataset.reduce_chunks(lambda *_: memory.used, max)

    with closing(Workspace(resources)) as workspace, training_rows(request, workspace) as dataset:
        assert memory.used == 0
        needed = read_again()
        assert needed > 4 * MIB
        assert memory.used == 0
        with closing(Workspace(resources)) as other:
            other.reserve(memory.total - needed + 1, "Another request")
            with pytest.raises(UnavailableError, match="Other requests"):
                read_again()
        # No retry would help here, since it is this request that holds the rest.
        workspace.reserve(memory.total - needed + 1, "The fit")
        with pytest.raises(TooLargeError, match=r"b\.csv"):
            read_again()


def test_a_request_is_not_told_to_wait_for_memory_that_it_holds_itself(resources):
    with closing(Workspace(resources)) as workspace:
        assert workspace.try_hold(70 * MIB)
        with pytest.raises(TooLargeError, match="220 MiB"):
            workspace.reserve(150 * MIB, "The fit")
