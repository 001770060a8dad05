"""Make the synthetic `conversation.opus`, its reference `conversation.rttm` and its `conversation.srt`.

Needs `pip install piper-tts huggingface_hub` beside vbem. Piper samples its speech with a noise that
cannot be seeded, so each run gives slightly different audio, with a reference to match.
"""

from itertools import groupby
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy.ndimage import binary_closing

from vbem.speech import Turn, format_rttm

VOICES = {"ljspeech": "en_US/ljspeech/medium", "john": "en_US/john/medium", "cori": "en_GB/cori/high"}
RATE = 22_050  # of all three voices
FRAME = RATE // 100

SCRIPT = [
    ("ljspeech", "Good morning. Today we are asking how you count birds that you can hear but cannot see. "
     "My two guests spent the whole of last spring in a marsh."),
    ("john", "That's right. We tied twelve recorders to the reeds, and left them running from March until "
     "June. By the end we had more sound than anyone could listen to."),
    ("cori", "And the trouble is that one busy warbler sounds very much like three quiet ones. You have to "
     "decide whether a new song means a new bird, or just a change of mood."),
    ("ljspeech", "So how do you decide? Is there some threshold that you turn until the answer looks right?"),
    ("john", "We tried that, and every pond needed a different setting. Now we ask which number of birds "
     "explains the recording most simply."),
    ("cori", "Each extra bird has to earn its place. If it explains only a few seconds, it costs more than "
     "it brings, and away it goes."),
    ("ljspeech", "And after all that work, how many warblers were living in the marsh?"),
    ("john", "Seventeen, we think. Possibly eighteen."),
    ("cori", "One of them turned out to be a squeaky gate, so let us say seventeen."),
    ("ljspeech", "Thank you both. After the news, we look at why bread goes stale."),
]  # fmt: skip


def load(voice: str) -> PiperVoice:
    stem = f"en/{voice}/{voice.replace('/', '-')}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + end) for end in ("", ".json")))


def spoken(samples: np.ndarray) -> np.ndarray:
    """Starts and ends, in seconds, of what lies within 35 dB of the loudest frame, over pauses of 0.3 s."""
    power = (samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME) ** 2).mean(1)
    loud = binary_closing(np.pad(power > power.max() * 10**-3.5, 30), np.ones(30))
    return (np.flatnonzero(np.diff(loud)) - 29).reshape(-1, 2) * FRAME / RATE


def subtitles(turns: list[Turn]) -> str:
    """A cue for each line of the script, with no speakers, as a speech recogniser would write it."""

    def stamp(seconds: float) -> str:
        return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")

    lines = [list(run) for _, run in groupby(turns, lambda turn: turn.speaker)]
    return "\n".join(
        f"{number}\n{stamp(line[0].start)} --> {stamp(line[-1].end)}\n{text}\n"
        for number, (line, (_, text)) in enumerate(zip(lines, SCRIPT, strict=True), 1)
    )


def main() -> None:
    rng, voices = np.random.default_rng(0), {name: load(voice) for name, voice in VOICES.items()}
    audio, turns = np.zeros(RATE // 2), []
    for name, text in SCRIPT:
        line = np.concatenate([chunk.audio_float_array for chunk in voices[name].synthesize(text)])
        turns += [Turn(start, end, name) for start, end in spoken(line) + len(audio) / RATE]
        audio = np.concatenate([audio, 0.06 * line / line.std(), np.zeros(int(RATE * rng.uniform(0.3, 0.7)))])
    audio += rng.normal(0, 5e-4, len(audio))  # no room is perfectly silent

    here = Path(__file__).parent
    (here / "conversation.rttm").write_text(format_rttm("conversation", turns))
    (here / "conversation.srt").write_text(subtitles(turns))
    with av.open(here / "conversation.opus", "w") as container:
        container.metadata["comment"] = "Synthetic speech, made with Piper"
        stream = container.add_stream("libopus", rate=48_000, layout="mono", bit_rate=28_000)
        frame = av.AudioFrame.from_ndarray(audio[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


if __name__ == "__main__":
    main()
