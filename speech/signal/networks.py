"""ONNX networks, from a file, a folder or the Hugging Face hub."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float32

from ...inference.machine import cores

# onnxruntime reports to its makers unless this is set before it starts. Windows needs the call below too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

try:
    import onnxruntime
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        'a segmenter or an embedder needs the extra "neural": in vbem\'s folder, run pip install ".[neural]"',
        name=missing.name,
    ) from missing

onnxruntime.disable_telemetry_events()

T = TypeVar("T")
Source: TypeAlias = str | os.PathLike[str]

_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*(?<!\.onnx))(/(?P<file>.+\.onnx))?")
_VARIANTS = ["*model_*.onnx", "*.int8.onnx"]  # quantised copies, as publishers name them


def _download(source: str, repository: str, file: str | None) -> Path:
    """The cached copy if there is one, so that a batch neither waits for the hub nor fails with it."""
    pattern = file or "*.onnx"
    # A large network keeps its weights beside it, in model.onnx.data or model.onnx_data.
    fetch = partial(
        snapshot_download,
        repository,
        allow_patterns=[pattern, f"{pattern}?data"],
        ignore_patterns=None if file else [f"{variant}*" for variant in _VARIANTS],
    )
    with suppress(OSError, ValueError):
        folder = Path(fetch(local_files_only=True))
        if any(file or not _is_variant(model) for model in folder.rglob(pattern)):
            return folder / (file or "")
    try:
        # The hub's bar would be drawn over ours, and in spite of --quiet.
        with disable_progress_bars():
            return Path(fetch(), file or "")
    except Exception as error:  # the hub passes on the errors of its HTTP client, such as a proxy's
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OSError(f"{source} is not a path, and the hub did not supply it: {reason}") from error


def _is_variant(model: Path) -> bool:
    return any(map(model.match, _VARIANTS))


def locate(source: Source) -> Path:
    """The model at a path, the only one in a folder, or that of ``owner/name[/file.onnx]`` on the hub."""
    path = Path(source).expanduser()
    if not path.exists() and isinstance(source, str) and (name := _HUB_ID.fullmatch(source)):
        path = _download(source, **name.groupdict())
    if not path.exists():
        raise FileNotFoundError(f"{source}: no such model file or folder")
    if not path.is_dir():
        return path
    models = sorted(path.rglob("*.onnx"))
    models = [model for model in models if not _is_variant(model)] or models
    if len(models) != 1:
        found = ", ".join(str(model.relative_to(path)) for model in models) or "none"
        raise ValueError(f"{source} must hold one .onnx file, or the file must be named; it holds {found}")
    return models[0]


class Network:
    """A network with one input of three axes, of which the first is the batch. Errors name it by `role`."""

    def __init__(self, source: Source, role: str) -> None:
        self.name = f"the {role} {source}"
        try:
            path, options = locate(source), onnxruntime.SessionOptions()
        except OSError as error:
            raise OSError(
                f"{str(error).rstrip('.')}. Give --{role} a copy of the .onnx file or another id. "
                f"Without --recipe neural and --{role}, the default recipe does the {role}'s work."
            ) from error
        # Inputs are small, so a thread for each keeps the cores busier than threads within one would.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no narrower class in common
            raise ValueError(f"{self.name} is not an ONNX model that can be loaded: {error}") from error
        inputs = self._session.get_inputs()
        if [len(each.shape) for each in inputs] != [3]:
            shapes = " and ".join(str(each.shape) for each in inputs)
            raise ValueError(f"{self.name} must have one input of three axes, but it takes {shapes}")
        self.input_name: str = inputs[0].name
        self.input_sizes = [size if isinstance(size, int) else None for size in inputs[0].shape[1:]]

    def __call__(self, example: Float32[np.ndarray, "a b"]) -> Float32[np.ndarray, "..."]:
        """The first output for one example."""
        try:
            output = self._session.run(None, {self.input_name: example[None]})[0][0]
        except Exception as error:
            reason = " ".join(str(error).split())
            raise ValueError(f"{self.name} fails on an input of shape {example.shape}: {reason}") from error
        if not np.isfinite(output).all():
            raise ValueError(f"{self.name} gives values that are not finite")
        return output


def map_threads(
    work: Callable[[T], np.ndarray], items: Sequence[T] | np.ndarray, progress: Callable[[float], None]
) -> np.ndarray:
    """The results of `work` on each item, stacked. `progress` is told the share that is complete."""
    results = []
    with ThreadPoolExecutor(cores()) as pool:
        for result in pool.map(work, items):
            results.append(result)
            progress(len(results) / len(items))
    return np.array(results)
