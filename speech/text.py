"""Text files in."""

import json
from pathlib import Path


def read_text(path: Path, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that Windows calls Unicode. No other encoding is guessed."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    # Files that were joined end to end keep their byte-order marks.
    return text.replace("\ufeff", "")
