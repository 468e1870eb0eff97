"""Embed figures in a page as data URLs."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image

#: In pixels. Snakemake's report cannot open a page of more than 1.5 MB.
MAX_IMAGE_WIDTH = 1400


class EmbeddedFigure(NamedTuple):
    title: str
    #: The figure's conclusion. Empty if a table states it.
    finding: str
    caption: str
    data_url: str
    width: int
    height: int


def _embed_figure(path: Path, caption_path: Path) -> EmbeddedFigure:
    """Encode the PNG at `path` as WebP, which is a quarter of the size of the PNG or the SVG."""
    image, buffer = Image.open(path).convert("RGB"), io.BytesIO()
    image.thumbnail((MAX_IMAGE_WIDTH, image.height), Image.Resampling.LANCZOS)
    image.save(buffer, "WEBP", quality=75)
    data_url = f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    title, *finding, caption = caption_path.read_text(encoding="utf-8").split("\n\n")
    return EmbeddedFigure(title, "".join(finding), caption, data_url, *image.size)


def embed_figures(figures: list[Path], captions: list[Path]) -> list[EmbeddedFigure]:
    return [_embed_figure(*pair) for pair in zip(figures, captions, strict=True)]
