"""The colours of states and speakers, in plots and in pages.

Twenty colours cannot all be told apart by every reader, so a picture also gives each state a second
cue: its number, its own lane, or a marker.
"""

# The first six are Okabe and Ito's, and go to the states with the most rows.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288",
    "#f0e442", "#882255", "#999999", "#117733", "#ffaabb", "#663300", "#99ddff",
    "#aa4499", "#999933", "#222222", "#44bb99", "#7766ee", "#ddcc99",
)  # fmt: skip


def colour(state: int) -> str:
    """The colour of a state, as "#rrggbb". Colours repeat after twenty."""
    return COLOURS[state % len(COLOURS)]


def ink(state: int) -> str:
    """Black or white: whichever is easier to read on the state's colour."""
    red, green, blue = bytes.fromhex(colour(state)[1:])
    return "#000000" if 0.299 * red + 0.587 * green + 0.114 * blue > 128 else "#ffffff"
