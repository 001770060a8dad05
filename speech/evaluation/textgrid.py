"""Turns as a TextGrid, which Praat and ELAN open."""

from collections.abc import Sequence
from itertools import pairwise

from ..turns import Turn


def format_textgrid(turns: Sequence[Turn], duration: float) -> str:
    """A tier for each speaker, whose intervals cover the recording and hold the name during a turn."""
    speakers = list(dict.fromkeys(turn.speaker for turn in turns)) or ["speech"]  # Praat needs a tier
    end = round(max(duration, 0.001, *(turn.end for turn in turns)), 3)
    span = ["xmin = 0", f"xmax = {end}"]
    rows = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span, "tiers? <exists>"]
    rows += [f"size = {len(speakers)}", "item []:"]
    for tier, speaker in enumerate(speakers, 1):
        name = speaker.replace('"', '""')
        edges = [0, *(round(time, 3) for turn in turns if turn.speaker == speaker for time in turn[:2]), end]
        intervals = [(a, b, name * (i % 2)) for i, (a, b) in enumerate(pairwise(edges)) if b > a]
        fields = ['class = "IntervalTier"', f'name = "{name}"', *span, f"intervals: size = {len(intervals)}"]
        for number, (start, stop, text) in enumerate(intervals, 1):
            fields += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {stop}"]
            fields.append(f'    text = "{text}"')
        rows += [f"    item [{tier}]:", *(f"        {each}" for each in fields)]
    return "\n".join(rows) + "\n"
