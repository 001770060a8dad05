"""What this process may use: its container's cores and memory, which can be far less than the host's."""

from functools import cache
from pathlib import Path

import joblib
import psutil

GROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def cores() -> int:
    """Under the process's affinity and its control group's quota."""
    return joblib.cpu_count()


def memory() -> int:
    """Bytes, under the limit of the process's control group and of each group above it."""
    limits = [psutil.virtual_memory().total]
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controllers. A container sees its own group at the root.
        root, name = (
            (GROUPS / controllers, "memory.limit_in_bytes") if controllers else (GROUPS, "memory.max")
        )
        for group in (Path(path), *Path(path).parents):
            file = root / group.relative_to("/") / name
            if file.is_file() and (limit := file.read_text().strip()).isdecimal():
                limits.append(int(limit))
    return min(limits)
