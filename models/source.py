"""A digest of the files that the kernels are traced from, taken before any of them is imported."""

import hashlib
from pathlib import Path


def digest() -> str:
    package, total = Path(__file__).parent, hashlib.sha256()
    for folder in (package, package.parent / "inference"):
        for file in sorted(folder.rglob("*.py")):
            total.update(file.read_bytes())
    return total.hexdigest()


AT_IMPORT = digest()
