"""Immutable records that JAX can trace, and the names that the shape annotations use."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax

Array: TypeAlias = Any
"""A NumPy array on the host, a JAX array under a trace."""

NEVER = -1e30
"""The log probability of the impossible. Finite, so that zero times it is zero."""

TINY = 1e-12
"""Keeps the moments of draws that never vary finite."""

T = TypeVar("T")


def static(default: Any) -> Any:
    """A field that selects code, so that each of its values is compiled apart."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a JAX pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


KINDS: dict[str, type] = {}
"""The records that a model file may hold, by their names in it."""


def stored(kind: str) -> Callable[[type[T]], type[T]]:
    """Let model files hold this record, with a key for each field. Released names must never change."""
    return lambda cls: KINDS.setdefault(kind, cls)
