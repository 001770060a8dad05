"""A diarization as one HTML page that needs no other file and no network."""

import base64
import io
import math
from importlib.resources import files
from typing import Any

import av
import jinja2

from ...speech.signal.audio import RATE, Samples
from .palette import colour

BIT_RATE = 24_000
"""Clear speech at 14 MB of page an hour. Every browser plays MP3, and seeks exactly at a constant rate."""

EVIDENCE_ROWS = 9


def page(result: dict[str, Any], audio: str | None) -> str:
    """The page for a result's `to_dict()`. Without the `sound` of its samples it has no player."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["clock"] = _clock
    template = environment.from_string(
        files("vbem.interface.reporting").joinpath("report.html").read_text(encoding="utf-8")
    )
    likeliest = sorted(result["evidence"], key=lambda row: (-row["probability"], -row["objective"]))
    return template.render(
        result,
        speakers=[
            {
                "name": name,
                "seconds": seconds,
                "turns": [turn for turn in result["turns"] if turn["speaker"] == name],
            }
            for name, seconds in result["talk_time"].items()
        ],
        colours={name: colour(index) for index, name in enumerate(result["talk_time"])},
        likeliest=likeliest[:EVIDENCE_ROWS],
        audio=audio,
    )


def _clock(seconds: float) -> str:
    minutes, rest = divmod(math.floor(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def sound(samples: Samples | None) -> str | None:
    """As MP3, in base 64."""
    if samples is None or not len(samples):
        return None
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp3") as container:
        fastest = {"compression_level": "9"}
        stream = container.add_stream("libmp3lame", RATE, fastest, layout="mono", bit_rate=BIT_RATE)
        for start in range(0, len(samples), 60 * RATE):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + 60 * RATE], "s16p", "mono")
            frame.sample_rate, frame.pts = RATE, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return base64.b64encode(encoded.getbuffer()).decode()
