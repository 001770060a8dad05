"""
From a recording to a named transcript
======================================

Three synthetic voices talk for 71 seconds. We have the subtitles, but they do not say who speaks.
To name a voice, vbem needs a sample of it. Here the samples are cut from the recording itself.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
from scipy.io import wavfile

import vbem
from vbem.speech import read_audio

RATE = 16_000
samples = read_audio("../conversation.opus")
heard_at = {"Host": 1, "First guest": 11, "Second guest": 21}

with TemporaryDirectory() as folder:
    voices = {name: Path(folder, f"{name}.wav") for name in heard_at}
    for name, start in heard_at.items():
        wavfile.write(voices[name], RATE, samples[start * RATE : (start + 6) * RATE])
    result = vbem.diarize("../conversation.opus", transcript="../conversation.srt", voices=voices)

print(result)
for line in result.transcript[-4:]:
    print(f"{line.speaker}: {line.text}")

figure, ax = plt.subplots(figsize=(8, 2.5), layout="constrained")
for start, end, speaker, _ in result.turns:
    ax.barh(speaker, end - start, left=start, color=f"C{result.speakers.index(speaker)}")
ax.set_xlabel("seconds")
ax.invert_yaxis()
plt.show()

# %%
# ``result.save("named.srt")`` writes the subtitles, and ``result.save("talk.html")`` a page that plays them.
