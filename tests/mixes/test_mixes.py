"""Seeded mixes of fit options, formats and sizes are refused by name, or match an oracle.

For a long run, MIXES=3000@500 draws 3,000 of them from seed 500 on. Add -s to see the counts.
MIXES=1@517 repeats the one that failed.
"""

import os
from collections import Counter
from contextlib import contextmanager

from fitline.options import FitOptions
from tests.mixes.checking import Trial
from tests.mixes.drawing import draw
from tests.mixes.sending import FORMS, Sender

QUICK = 126
COUNT, FIRST_SEED = map(int, os.environ.get("MIXES", f"{QUICK}@0").split("@"))
CHECKS = ("new rows", "standard errors", "hold-out", "folds", "append")
MIXES_PER_RESTART = 200


@contextmanager
def naming(trial):
    try:
        yield
    except Exception as error:
        error.add_note(f"MIXES=1@{trial.mix.seed}: {trial.sender.form} {trial.sender.query}")
        raise


def accepted_of(seeds, server):
    """Fits, exports and imports each, restarts the server, and appends to each."""
    accepted = []
    for mix in map(draw, seeds):
        with naming(trial := Trial(server, mix, Sender(mix, server.folder))):
            if trial.fit():
                trial.copy()
                accepted.append(trial)
    server.kill()
    server.start()
    for trial in accepted:
        with naming(trial):
            trial.after_restart()
    return accepted


def test_each_mix_is_refused_by_name_or_matches_the_oracle(launch, tmp_path):
    server, seeds = launch(data_roots=tmp_path), range(FIRST_SEED, FIRST_SEED + COUNT)
    options, checks, forms = Counter(), Counter(), Counter()

    for start in range(0, COUNT, MIXES_PER_RESTART):
        for trial in accepted_of(seeds[start : start + MIXES_PER_RESTART], server):
            options.update(trial.sender.query.keys())
            checks.update(trial.checked)
            forms[trial.sender.form] += 1

    print(f"\n{forms.total()} of {COUNT} accepted", checks, forms, options, sep="\n")
    assert "unexpected error" not in server.log
    if COUNT >= QUICK:
        assert forms.total() > 0.7 * COUNT
        assert not FitOptions.model_fields.keys() - options.keys()
        assert not set(FORMS) - forms.keys()
        assert min(checks[each] for each in CHECKS) > 0.07 * COUNT
