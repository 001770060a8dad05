"""The same person across recordings."""

from collections.abc import Iterable
from dataclasses import replace

from .diarize import Result


def link(results: Iterable[Result]) -> list[Result]:
    """Give one label to one voice over several recordings.

    Parameters
    ----------
    results : list of vbem.interface.diarize.Result
        What `vbem.diarize` returned for each recording, all with the same embedder or all with none.

    Returns
    -------
    list of vbem.interface.diarize.Result
        The same, with speakers numbered across the recordings. Names that came from `voices` stay. Two
        speakers of one recording are never joined.
    """
    from ..speech.speakers import identity

    results = list(results)
    if not all(isinstance(each, Result) for each in results):
        raise TypeError("link takes what vbem.diarize returns, as in link(map(vbem.diarize, paths)).")
    kinds = {(each._source, len(one.vector)) for each in results for one in each._heard.values()}
    if len(kinds) > 1:
        raise ValueError(
            "Recordings can be linked only if all are audio or all embeddings, from one extractor."
        )
    if not kinds:
        return results
    known = tuple(dict.fromkeys(name for each in results for name in each._known))
    labels = identity.link([each._heard for each in results], known, kinds.pop()[0])
    return [replace(each._renamed(own), _known=known) for each, own in zip(results, labels, strict=True)]
