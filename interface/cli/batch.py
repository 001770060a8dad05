"""Many recordings, here or on a Dask cluster. One that fails is reported, and the others finish."""

import io
import json
import sys
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ...speech.evaluation import rttm
from ...speech.transcripts import reading
from ...speech.turns import Request, Turn
from ..diarize import Result, check_route, diarize, load_networks, speech_of
from ..link import link
from . import messages
from .outputs import write_all

CONNECT_SECONDS = 10


class Job(NamedTuple):
    """One recording. `turns` holds the speech regions that may be its own, if any were given."""

    path: Path
    stem: str
    turns: dict[str, list[Turn]] | None
    is_alone: bool
    transcript: Path | None
    suffixes: list[str]


@dataclass(frozen=True)
class Done:
    """What came of a job, as text, so that a worker sends back no samples and writes no file.

    A `result` that waits to be linked has no texts yet.
    """

    texts: dict[str, str] = field(default_factory=dict)
    summary: str = ""
    warnings: tuple[str, ...] = ()
    error: str | None = None
    result: Result | None = None

    def written(self, result: Result, suffixes: list[str]) -> "Done":
        return replace(
            self, texts={suffix: result._text(suffix) for suffix in suffixes}, summary=repr(result)
        )


def _work(job: Job, settings: dict[str, Any], will_link: bool, verbose: bool) -> Done:
    with warnings.catch_warnings(record=True) as caught:
        try:
            name = rttm.field(job.path.stem)
            speech = None if job.turns is None else speech_of(job.turns, name, job.is_alone)
            result = diarize(
                job.path, name=job.stem, speech=speech, transcript=job.transcript, verbose=verbose, **settings
            )
            if will_link:
                done = Done(result=result._without_samples(".html" in job.suffixes))
            else:
                done = Done().written(result, job.suffixes)
        except messages.FAILURES as error:
            return Done(error=messages.explain(error))
    return replace(done, warnings=tuple(str(each.message) for each in caught))


def _linked(outcomes: Iterable[tuple[Job, Done]], jobs: list[Job]) -> Generator[tuple[Job, Done]]:
    """Failures come at once, and the others when all are heard, in the order of the jobs."""
    waiting = {}
    for job, done in outcomes:
        if done.result is None:
            yield job, done
        else:
            waiting[job.stem] = done, done.result
    jobs = [job for job in jobs if job.stem in waiting]
    for job, result in zip(jobs, link(waiting[job.stem][1] for job in jobs), strict=True):
        yield job, waiting[job.stem][0].written(result, job.suffixes)


def stems(paths: list[Path]) -> list[str]:
    """Each file's stem, numbered where an earlier one has it in RTTM or in a folder that ignores case."""

    def key(stem: str) -> str:
        return rttm.field(stem).casefold()

    taken, seen, names = {key(path.stem) for path in paths}, set(), []
    for path in paths:
        numbered = (name for n in count(2) if key(name := f"{path.stem}-{n}") not in taken)
        names.append(next(numbered) if key(path.stem) in seen else path.stem)
        seen.add(key(path.stem))
        taken.add(key(names[-1]))
    return names


def _transcript_of(recording: Path, given: Path | None, is_alone: bool) -> Path | None:
    """The file that was given, or the one in that folder with the recording's stem."""
    if given is None or not given.is_dir():
        if given is not None and not is_alone:
            raise ValueError("With several recordings, --transcript must be a folder with a file for each.")
        return given
    files = (path for path in given.iterdir() if path.stem in (recording.stem, recording.name))
    # Whisper writes every format at once, and its JSON is the one with word times.
    found = sorted((path for path in files if path.suffix.lower() in reading.SUFFIXES), key=_richness)
    if not found:
        raise ValueError(f"{given} holds no .srt, .vtt or .json file named {recording.stem}.")
    return found[-1]


def _richness(transcript: Path) -> int:
    return reading.SUFFIXES.index(transcript.suffix.lower())


@dataclass(frozen=True)
class Batch:
    """`settings` are arguments of `vbem.diarize`; the rest say what to write and print."""

    settings: dict[str, Any]
    folder: Path | None
    formats: list[str]
    as_json: bool
    quiet: bool
    link: bool

    def run(self, paths: list[Path], speech: Path | None, text: Path | None, scheduler: str | None) -> bool:
        """Diarize each recording, and say whether all went well."""
        recipe, segmenter, embedder = (self.settings[name] for name in ("recipe", "segmenter", "embedder"))
        request = Request(*(self.settings[name] for name in ("speakers", "min_speakers", "max_speakers")))
        check_route(recipe, segmenter, embedder, self.settings["channels"], request)
        if scheduler is None and len(paths) > 1:
            load_networks(recipe, segmenter, embedder)
        if (
            self.folder is None
            and len(paths) > 1
            and not self.as_json
            and (text or {*self.formats} - {".rttm"})
        ):
            raise ValueError("Only RTTM and JSON can hold several recordings. Give -o DIR.")
        if self.link and len({path.suffix.lower() == ".npz" for path in paths}) > 1:
            raise ValueError("--link cannot compare audio with embeddings.")
        jobs = self._jobs(list(dict.fromkeys(paths)), speech, text)
        work = partial(_work, settings=self.settings, will_link=self.link)
        outcomes = (
            ((job, work(job, verbose=not self.quiet)) for job in jobs)
            if scheduler is None
            else self._on_cluster(jobs, partial(work, verbose=False), scheduler)
        )
        results, failures = [], []
        with closing(outcomes):
            for job, done in _linked(outcomes, jobs) if self.link else outcomes:
                error = done.error or self._deliver(job, done)
                if error:
                    messages.report("error", error if job.path.name in error else f"{job.path}: {error}")
                    failures.append({"path": str(job.path), "error": error})
                elif self.as_json:
                    results.append({"path": str(job.path), **json.loads(done.texts[".json"])})
        if self.as_json and results:
            print(json.dumps({"recordings": results, "failed": failures}, indent=2))
        if failures and len(jobs) > 1:
            messages.report("error", f"{len(failures)} of {len(jobs)} recordings failed.")
        return not failures

    def _suffixes(self, transcript: Path | None) -> list[str]:
        """What is written for a recording. Without a folder, the first is printed."""
        own = [] if transcript is None else [reading.read_transcript(transcript).suffix]
        return list(dict.fromkeys([*self.formats, *own, ".rttm", *[".json"] * self.as_json]))

    def _jobs(self, paths: list[Path], speech: Path | None, text: Path | None) -> list[Job]:
        """Whatever would fail for every recording, or harm an input, fails here, once."""
        voices = [path for files in self.settings["voices"].values() for path in files]
        for path in voices:
            path.stat()
        turns = None if speech is None else rttm.read_rttm(speech)
        is_alone, jobs = len(paths) == 1, []
        for path, stem in zip(paths, stems(paths), strict=True):
            name = rttm.field(path.stem)
            own = turns if turns is None or is_alone else {name: turns[name]} if name in turns else {}
            transcript = _transcript_of(path, text, is_alone)
            jobs.append(
                Job(
                    path,
                    stem,
                    own,
                    is_alone,
                    transcript and transcript.absolute(),
                    self._suffixes(transcript),
                )
            )
            if stem != path.stem:
                messages.report(
                    "warning", f"{path} shares its name with another input, so it becomes {stem}."
                )
        if self.folder is not None:
            regions = [] if speech is None else speech.iterdir() if speech.is_dir() else [speech]
            transcripts = [] if text is None else text.iterdir() if text.is_dir() else [text]
            inputs = {path.resolve() for path in (*paths, *regions, *voices, *transcripts)}
            for target in (self.folder / (job.stem + suffix) for job in jobs for suffix in job.suffixes):
                if target.resolve() in inputs:
                    raise ValueError(f"{target} is an input, and would be overwritten. Give another -o.")
            if self.folder.exists() and not self.folder.is_dir():
                raise ValueError(f"-o {self.folder} is a file, but must be a folder.")
            self.folder.mkdir(parents=True, exist_ok=True)
        return jobs

    def _deliver(self, job: Job, done: Done) -> str | None:
        """Write and print a result, or say why that failed."""
        for warning in done.warnings:
            messages.report("warning", warning)
        if self.folder is not None:
            files = {self.folder / (job.stem + suffix): text.encode() for suffix, text in done.texts.items()}
            try:
                write_all({path: partial(Path.write_bytes, data=data) for path, data in files.items()})
            except OSError as error:
                return f"Its results cannot be written in {self.folder}: {error.strerror}."
        elif not self.as_json:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
            print(done.texts[job.suffixes[0]], end="", flush=True)
        if not self.quiet:
            is_taken = self.as_json or self.folder is None
            print(done.summary, file=sys.stderr if is_taken else sys.stdout, flush=True)
        return None

    def _on_cluster(self, jobs: list[Job], work: partial[Done], address: str) -> Generator[tuple[Job, Done]]:
        from distributed import Client, KilledWorker, as_completed

        with Client(address, timeout=CONNECT_SECONDS) as client:
            if not client.nthreads():
                messages.report("warning", f"The cluster at {address} has no workers yet. Waiting for one.")
            # Workers have a working folder of their own.
            futures = {
                client.submit(work, job._replace(path=job.path.absolute()), pure=False): job for job in jobs
            }
            for future in as_completed(futures):
                try:
                    yield futures[future], future.result()
                except CancelledError:
                    yield futures[future], Done(error=f"The scheduler at {address} went away.")
                except KilledWorker:
                    yield (
                        futures[future],
                        Done(error="Every worker that took it died, perhaps out of memory."),
                    )
