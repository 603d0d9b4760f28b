"""A PDF page that can set text in the world's main scripts."""

import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path

from fontTools.ttLib import TTFont
from fpdf import FPDF, Align, XPos, YPos

_FOLDER = Path(__file__).with_name("fonts")
# Every font is parsed anew for each letter, so the letter's own words have two small ones.
_ENGLISH, _ENGLISH_BOLD = "English", "EnglishBold"
_LATIN, _CHINESE_JAPANESE_KOREAN = "NotoSans", "DroidSansFallback"
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_LINE_HEIGHT = 0.5  # millimetres for each point of type


class Sheet(FPDF):
    """One A4 page. What no font can draw is set as its code point, such as [U+20BB7], and kept in `unprintable`."""

    def __init__(self) -> None:
        super().__init__(format="A4")
        self.alias_nb_pages("")  # or "{nb}" in a name would become the number of pages
        self.set_auto_page_break(False)
        self.add_page()
        self.unprintable: set[str] = set()

    def say(self, text: str, size: float = 10.5, *, left: float, width: float, bold: bool = False) -> None:
        """Set a paragraph at the current height, and move below it. Only ASCII can be bold."""
        text = self._drawable(text)
        fonts = [_ENGLISH_BOLD if bold else _ENGLISH] if text.isascii() else _fonts_for(text)
        for font in fonts:
            if font.lower() not in self.fonts:
                self.add_font(font, fname=_FOLDER / f"{font}.woff")
        self.set_font(fonts[0], size=size)
        self.set_fallback_fonts(fonts[1:])
        # Shaping the large font would take seconds, and its characters need none.
        has_marks = any(unicodedata.category(character)[0] == "M" for character in text)
        self.set_text_shaping(not text.isascii() and (has_marks or bool({*fonts} - {_LATIN, _CHINESE_JAPANESE_KOREAN})))
        self.set_x(left)
        self.multi_cell(width, size * _LINE_HEIGHT, text, align=Align.L, new_x=XPos.LEFT, new_y=YPos.NEXT)

    def _drawable(self, text: str) -> str:
        text = " ".join(unicodedata.normalize("NFC", text).split())
        # Unseen controls could reorder an id's digits.
        seen = [character for character in text if unicodedata.category(character) != "Cf" or character in _JOINERS]
        missing = {character for character in seen if not _font_of(character)}
        self.unprintable |= missing
        return "".join(f"[U+{ord(character):04X}]" if character in missing else character for character in seen)


def _fonts_for(text: str) -> list[str]:
    """The main script's font comes first, so that joiners and marks are shaped with the letters around them."""
    used = Counter(_font_of(character) for character in text)
    return [*(font for font, _ in used.most_common() if font and font != _LATIN), _LATIN]


@cache
def _font_of(character: str) -> str | None:
    if unicodedata.category(character) == "Cc" or character == "\N{REPLACEMENT CHARACTER}":  # as left by bad decoding
        return None
    if character.isascii():
        return _LATIN
    fonts = (_LATIN, *sorted(path.stem for path in _FOLDER.glob(f"{_LATIN}?*.woff")), _CHINESE_JAPANESE_KOREAN)
    return next((font for font in fonts if ord(character) in _code_points(font)), None)


@cache
def _code_points(font: str) -> frozenset[int]:
    with TTFont(_FOLDER / f"{font}.woff", lazy=True) as opened:
        return frozenset(opened.getBestCmap())
