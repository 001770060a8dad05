"""The figure that every plot is drawn on."""

import io

from matplotlib.figure import Figure


class Picture(Figure):
    """A figure that pyplot does not manage, so that it needs no display, and that a notebook can show."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()
