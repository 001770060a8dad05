"""The one doorway into JAX, so that importing or using vbem changes no global JAX setting."""

import functools
import os
import pickle
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.stages import Compiled, Lowered

from ..models import source
from ..models.structures import loops
from . import code_cache, serial
from .machine import cores
from .packing import Packing

P = ParamSpec("P")
R = TypeVar("R")

Work = Literal["rows", "parameters", "sites", "program"]
"""What a function works on. "sites" are those of our own programs.

A "program" may be a user's, so only its trace tells it from another.
"""

QUICK_COMPILATION = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""XLA's older emitters compile in half the time, into slightly slower code. Later JAX has no such switch."""

LARGE = {"rows": 2**18, "parameters": 2**13, "sites": 2**18, "program": 2**18}
"""From an argument with this many elements on, the speed of the code matters more than its compilation."""

SMALL_LEVEL = {"rows": 1, "parameters": 0, "sites": 1, "program": 1}
"""LLVM's effort below that. With none, an M-step compiles five times faster and runs a third slower."""

MOST_HELD = 64
"""Compiled functions in memory: those of about eight kinds of table. The others wait on disk."""

_held: OrderedDict[Hashable, "_Code"] = OrderedDict()
_holding = threading.Lock()
_making: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


@contextmanager
def exact() -> Iterator[None]:
    """Float64, and products at the full precision of their type, which a GPU must be asked for.

    The caller's settings for debugging JAX do not reach vbem's kernels.
    """
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def run_inline(threads: int | None = None) -> None:
    """For a process of vbem's own, before its first call: kernels run on the calling thread.

    To hand a small one to another thread takes as long as to run it. XLA may use so many `threads` more.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if threads:
        os.environ["PJRT_NPROC"] = str(threads)


def _is_large(work: Work, leaves: list[Any]) -> bool:
    return any(leaf.size >= LARGE[work] for leaf in leaves)


def _options(work: Work, leaves: list[Any]) -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = QUICK_COMPILATION | {"xla_cpu_parallel_codegen_split_count": cores()}
    options |= loops.COMPILER_OPTIONS if work == "rows" else {}
    if _is_large(work, leaves):
        return options
    options |= {"xla_llvm_disable_expensive_passes": True}
    level = 0 if jax.config.values["jax_disable_most_optimizations"] else SMALL_LEVEL[work]
    return options | {"xla_backend_optimization_level": level}


class _Code(NamedTuple):
    """A function from packed arguments to packed results, and the tree of those."""

    run: Compiled
    arguments: Packing
    results: Packing
    tree: Any


def _code(function: Callable, work: Work, tree: Any, leaves: list[Any], statics: dict) -> _Code:
    """From the disk, or else compiled."""
    arguments, traced = Packing.of(leaves, work != "program"), []

    def flat(*packed: Any) -> list[Any]:
        loops.IS_OURS.set(work == "rows" and jax.default_backend() == "cpu")
        try:
            found = function(*tree.unflatten(arguments.unpack(packed)), **statics)
        finally:
            loops.IS_OURS.set(False)
        outputs, shape = jax.tree.flatten(jax.tree.map(jnp.asarray, found))
        traced.extend([Packing.of(outputs, work != "program"), shape])
        return traced[0].pack(outputs, jnp)

    # Code that came from JAX's own cache would be broken if kept again. A new name is never found there.
    flat.__name__ = f"{function.__name__}_{secrets.token_hex(8)}"

    @functools.cache
    def lower() -> Lowered:
        given = arguments.pack(leaves)
        whole = jax.jit(flat, keep_unused=not is_fixed).trace(*given)
        if jax.default_backend() != "cpu" or (pieces := serial.in_pieces(whole.jaxpr)) is whole.jaxpr:
            return whole.lower()
        return jax.jit(functools.wraps(flat)(jaxpr_as_fun(pieces)), keep_unused=not is_fixed).lower(*given)

    options = _options(work, leaves)
    # After an upgrade, this process may hold code of two versions, which only a trace tells apart.
    is_fixed = work != "program" and "<" not in function.__qualname__ and source.digest() == source.AT_IMPORT
    if is_fixed:
        shapes = [(leaf.shape, leaf.dtype) for leaf in leaves]
        place = f"{source.AT_IMPORT} {function.__module__} {function.__qualname__}"
        name = code_cache.name_of(f"{place} {tree} {shapes} {statics} {options}")
    else:
        name = code_cache.name_of(f"{lower().as_text().replace(flat.__name__, '')} {options}")
    if found := code_cache.load(name):
        return _Code(found[0], arguments, *(traced or pickle.loads(found[1])))
    if work == "rows" and _is_large(work, leaves) and loops.HINT not in lower().as_text():
        # The newer emitters make a large mixture's E-step a fifth faster, and a chain's no faster.
        options = {name: value for name, value in options.items() if name not in QUICK_COMPILATION}
    run = lower().compile(options)
    code_cache.keep(name, run, pickle.dumps(traced if is_fixed else None))
    return _Code(run, arguments, *traced)


def _held_code(key: Hashable, work: Work, make: Callable[[], _Code]) -> _Code:
    """Threads make each function once. They take turns with programs, as NumPyro's handlers are global."""
    with _holding:
        if code := _held.get(key):
            _held.move_to_end(key)
            return code
        turn = _making.setdefault("program" if work in ("sites", "program") else key, threading.RLock())
    with turn:
        code = _held.get(key) or make()
        with _holding:
            _held[key] = code
            if len(_held) > MOST_HELD:
                _held.popitem(last=False)
    return code


def is_cold() -> bool:
    """Whether this process has yet to compile or load anything."""
    return not _held


def compiled(*, on: Work = "program") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jit a function under `exact`. Keyword arguments are static, and results come back as NumPy arrays."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            leaves, tree = jax.tree.flatten(args)
            # A Python scalar is weakly typed, and would compile apart from the NumPy scalar of its value.
            leaves = [np.asarray(leaf) if isinstance(leaf, int | float) else leaf for leaf in leaves]
            key = (function, tree, *kwargs.items(), *[(leaf.shape, leaf.dtype) for leaf in leaves])
            with exact():
                code = _held_code(key, on, lambda: _code(function, on, tree, leaves, kwargs))
                packed = [np.asarray(each) for each in code.run(*code.arguments.pack(leaves))]
            return code.tree.unflatten(code.results.unpack(packed))

        return call

    return decorate
