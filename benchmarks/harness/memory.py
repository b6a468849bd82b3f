"""Resident memory, from Linux's own high-water mark, which misses no short peak."""

from pathlib import Path


def _status_mib(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def resident_mib(pid="self"):
    return _status_mib(pid, "VmRSS")


def peak_mib(pid="self"):
    return _status_mib(pid, "VmHWM")


def reset_peak(pid="self"):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
