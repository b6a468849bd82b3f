"""GPU fits from host memory, beside `torch.linalg.lstsq` with its copy.

Run `python -m benchmarks.gpu` from the repository's root. It needs CuPy, torch, and what `solvers/`
itself imports: NumPy, SciPy and threadpoolctl.
"""

import argparse
import sys
from functools import partial

import numpy as np
import torch

import solvers
from benchmarks.harness.timing import best_time

SHAPES = [(4_000_000, 100), (1_000_000, 1_000), (200_000, 4_000)]
SPEEDUP, TOLERANCE = 4, 1e-10
_BUDGET_SECONDS = 3


def _problem(rng, rows, terms):
    """The design has its column of ones already, so that torch pays nothing for the intercept."""
    design = rng.standard_normal((rows, terms + 1))
    design[:, 0] = 1
    return design, design @ rng.standard_normal(terms + 1) + rng.standard_normal(rows)


def _fitline(X, y, **options):
    solution = solvers.fit(X, y, **options)
    return np.append(solution.intercept, solution.coefficients)


def _torch(design, y):
    on_device = torch.from_numpy(design).cuda(), torch.from_numpy(y[:, None]).cuda()
    return torch.linalg.lstsq(*on_device).solution.cpu().numpy()[:, 0]


def _measure(call, expected):
    call()  # Compiles kernels and allocates buffers.
    seconds, answers = best_time(call, _BUDGET_SECONDS)
    torch.cuda.empty_cache()
    return seconds, np.linalg.norm(answers - expected, axis=1).max() / np.linalg.norm(expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, NumPy {np.__version__}")
    all_right = True
    for rows, terms in SHAPES:
        design, y = _problem(rng, rows, terms)
        X = np.ascontiguousarray(design[:, 1:])
        on_cpu = _fitline(X, y, device="cpu", solver="closed_form")
        ours, our_error = _measure(partial(_fitline, X, y, device="gpu"), on_cpu)
        theirs, their_error = _measure(partial(_torch, design, y), on_cpu)
        right = our_error <= TOLERANCE and their_error <= TOLERANCE
        all_right &= right
        verdict = "WRONG ANSWER" if not right else "met" if theirs / ours >= SPEEDUP else "missed"
        print(
            f"{rows:,} x {terms:,}: Fitline {ours:.3f} s (error {our_error:.0e}), "
            f"torch {theirs:.3f} s (error {their_error:.0e}), "
            f"{theirs / ours:.1f}x for a target of {SPEEDUP}x: {verdict}"
        )
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
