"""An HTML page of sections. The template escapes all text, and images are embedded as data URIs."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from dcml.data.cache import CachedDataset

MAX_THUMBNAILS = 96


class Thumbnail(NamedTuple):
    image_uri: str
    example_id: str
    label: str
    note: str


@dataclass(frozen=True)
class Section:
    """`chart` is a PNG file's content. The keys of `rows` are the table's column names.

    A chart that has a `chart_name`, which is a noise ratio and a stem, is also saved as a file.
    """

    heading: str
    text: str
    chart: bytes | None = None
    rows: Sequence[dict[str, Any]] = ()
    thumbnails: Sequence[Thumbnail] = ()
    is_sortable: bool = False
    chart_name: tuple[float, str] | None = None

    @property
    def chart_uri(self) -> str | None:
        return _encode_data_uri(self.chart, "png") if self.chart else None


def render_page(title: str, summary: str, sections: Iterable[Section]) -> bytes:
    """Return the page. Its content security policy allows no script but the one that sorts tables."""
    sections = list(sections)
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True)
    script = (
        Path(__file__).with_name("sorting.js").read_text("utf-8")
        if any(s.is_sortable for s in sections)
        else ""
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = template.render(
        title=title, summary=summary, sections=sections, script=script, script_hash=script_hash
    )
    return page.encode(errors="backslashreplace")


def _encode_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def create_thumbnails(
    dataset: CachedDataset, examples: Iterable[dict[str, Any]], format_note: Callable[[dict[str, Any]], str]
) -> list[Thumbnail]:
    """Return a thumbnail from `dataset` for each of `examples`, which are rows of examples.parquet."""
    indices = {example_id: index for index, example_id in enumerate(dataset.concatenate_splits().ids)}
    indices |= {duplicate.id: duplicate.original_index for duplicate in dataset.duplicates}
    thumbnails = []
    for example in examples:
        image = Image.fromarray(dataset.images[indices[example["id"]]].squeeze())
        buffer = io.BytesIO()
        image.save(buffer, format="webp")
        image_uri = _encode_data_uri(buffer.getvalue(), "webp")
        thumbnails.append(Thumbnail(image_uri, example["id"], example["label"], format_note(example)))
    return thumbnails
