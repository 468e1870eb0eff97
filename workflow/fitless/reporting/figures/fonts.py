"""Fallback fonts for characters that the style's font lacks, as in a Chinese column name."""

import sys
from contextlib import suppress

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def _read_charset(font_path: str) -> set[str]:
    return set(map(chr, font_manager.get_font(font_path).get_charmap()))


def add_fallback_fonts(figure: Figure) -> None:
    """Give every text in `figure` the installed fonts that it needs, and warn of missing glyphs."""
    texts = figure.findobj(Text)
    missing = {char for text in texts for char in text.get_text() if not char.isspace()}
    missing -= _read_charset(font_manager.findfont(font_manager.FontProperties()))
    families = list(mpl.rcParams["font.family"])
    # Search the system, since matplotlib's font cache omits fonts installed after it was built.
    bundled_font = f"{mpl.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    for path in [bundled_font, *sorted(font_manager.findSystemFonts())] if missing else []:
        with suppress(RuntimeError, OSError):  # a bitmap font or a corrupt file
            if provided := missing & _read_charset(path):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                missing -= provided
    for text in texts:
        text.set_fontfamily(families)
    if missing:
        print(
            f"fitless: No installed font has {''.join(sorted(missing))!r}, so figures show boxes "
            "instead. Install a font with these glyphs, such as Noto, delete the affected figures "
            "and run again.",
            file=sys.stderr,
        )
