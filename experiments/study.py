"""What every experiment shares: its options, its output folder, and steps that a later run resumes from."""

import argparse
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Study:
    """One run of an experiment. Without `data` it runs on synthetic data."""

    data: Path | None
    out: Path
    quick: bool
    only: Sequence[str] = ()

    @classmethod
    def from_command_line(cls, description: str | None, parts: Collection[str] = ()) -> Self:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--data", type=Path, help="the root of the development data")
        parser.add_argument("--out", type=Path, required=True, help="where tables and figures go")
        parser.add_argument("--quick", action="store_true", help="a small run, in under two minutes")
        if parts:
            parser.add_argument("--only", nargs="+", choices=list(parts), default=(), help="the parts to run")
        study = cls(**vars(parser.parse_args()))
        if study.data is None:
            print("No --data was given, so this run uses synthetic data.")
        elif not (study.data / "series").is_dir():
            parser.error(f"{study.data} is not the root of the development data: it has no series/ folder")
        study.out.mkdir(parents=True, exist_ok=True)
        return study

    def step(self, name: str, work: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """The table that `work` returns, or the one that an earlier run of the same kind left."""
        kind = f"{'quick' if self.quick else 'full'}-{'real' if self.data else 'synthetic'}"
        path = self.out / "steps" / kind / f"{name}.csv"
        if not path.exists():
            print(f"Running {name}", file=sys.stderr, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            work().to_csv(path.with_suffix(".part"), index=False)
            path.with_suffix(".part").replace(path)
        return pd.read_csv(path)

    def table(self, name: str, table: pd.DataFrame) -> None:
        table.to_csv(self.out / f"{name}.csv", index=False)
        print(f"\n{name}\n{table.round(3).to_string(index=False)}")

    def figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.out / f"{name}.png", dpi=110)
