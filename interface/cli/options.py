"""Arguments and options that several commands share, so that each is spelt and explained once."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress and no summary.")]
Seed = Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Emission = Annotated[
    str | None,
    Option(
        "--emission",
        metavar="NAME|COL=NAME,..",
        help="auto, gaussian, student, poisson, negative-binomial, categorical, gamma, lognormal, von-mises.",
    ),
]
Covariates = Annotated[
    list[str] | None, Option("--covariates", metavar="A,B,..", help="Regress the modelled columns on these.")
]
ClassCovariates = Annotated[
    list[str] | None,
    Option(
        "--class-covariates", metavar="A,B,..", help="Columns that predict the cluster, or the first state."
    ),
]
Each = Annotated[
    str | None, Option("--each", metavar="COL", help="Fit a separate model for each value of this column.")
]
Covariance = Annotated[
    Literal["auto", "full", "diag", "tied", "spherical"],
    Option("--covariance", case_sensitive=False, help="With auto, the bound chooses."),
]

TablePath = Annotated[
    Path, Argument(metavar="TABLE", help="CSV, TSV or other text, xlsx, Parquet or npy; - is standard input.")
]

_READING = "Reading the table"
Columns = Annotated[
    list[str] | None,
    Option(
        "--columns",
        metavar="A,B,..",
        help="The columns to model. By default: all numbers but counters and time stamps.",
        rich_help_panel=_READING,
    ),
]
Ignore = Annotated[
    list[str] | None,
    Option("--ignore", metavar="A,B,..", help="Columns to leave out of the model.", rich_help_panel=_READING),
]
Sequence = Annotated[
    str | None,
    Option(
        "--sequence",
        metavar="COL",
        help="The column that names each row's sequence.",
        rich_help_panel=_READING,
    ),
]
Time = Annotated[
    str | None,
    Option(
        "--time",
        metavar="COL",
        help="The column of dates or numbers that orders the rows and times the stays.",
        rich_help_panel=_READING,
    ),
]
Separator = Annotated[
    str | None,
    Option("--separator", metavar="CHAR", help="A character, 'tab' or 'space'.", rich_help_panel=_READING),
]
Decimal = Annotated[
    Literal[".", ","] | None, Option("--decimal", help="The decimal mark.", rich_help_panel=_READING)
]
Header = Annotated[
    int | None,
    Option(
        "--header", metavar="LINE", min=0, help="The header's line, or 0 for none.", rich_help_panel=_READING
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        "--missing", metavar="WORD", help="One more spelling of a missing value.", rich_help_panel=_READING
    ),
]
NotMissing = Annotated[
    list[str] | None,
    Option(
        "--not-missing",
        metavar="WORD",
        help="A word, such as NA, that is a category.",
        rich_help_panel=_READING,
    ),
]
TimeFormat = Annotated[
    str | None,
    Option("--time-format", metavar="FORMAT", help="Such as %d/%m/%y or %H:%M.", rich_help_panel=_READING),
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Such as cp1252.", rich_help_panel=_READING)
]
Sheet = Annotated[
    str | None, Option("--sheet", metavar="NAME", help="The sheet of a workbook.", rich_help_panel=_READING)
]


def emission_of(option: str | None) -> str | dict[str, str] | None:
    """What `--emission` says: one family for all columns, or one for each that it names."""
    if option is None:
        return None
    pairs = [entry.rpartition("=") for entry in option.split(",")]
    named = {column.strip(): family.strip().lower().replace("_", "-") for column, _, family in pairs}
    if "" in named and len(pairs) > 1:
        raise ValueError(f"--emission takes one name, or COLUMN=NAME for each column, not {option!r}.")
    return named.get("", named)


def transitions_of(option: str | None, size: int | None) -> list[list[bool]] | None:
    """The table of allowed moves that `--transitions` lists, such as 0-1,1-2 or 0>1,1>2."""
    if option is None:
        return None
    moves = [
        re.fullmatch(r"\s*(\d{1,3})\s*(?:-?>|[-:])\s*(\d{1,3})\s*", entry) for entry in option.split(",")
    ]
    if not all(moves):
        raise ValueError(f"--transitions takes moves such as 0-1,1-2, between states from 0, not {option!r}.")
    pairs = {(int(move[1]), int(move[2])) for move in moves if move}
    needed = 1 + max(map(max, pairs))
    if needed > (size := size or needed):
        raise ValueError(
            f"--transitions names state {needed - 1}, but {size} states count from 0 to {size - 1}."
        )
    return [[old == new or (old, new) in pairs for new in range(size)] for old in range(size)]


def categories_in(option: str | None) -> bool | list[str]:
    """The columns that `--emission` names as categories, or whether it takes any that look like them."""
    asked = emission_of(option)
    if not isinstance(asked, dict):
        return asked in ("auto", "categorical")
    named = [name for name, family in asked.items() if family == "categorical"]
    return True if "auto" in asked.values() else named
