"""Fills a template. All that it inserts is escaped, and the page runs and fetches nothing."""

import re
from typing import Any

import jinja2
import pandas as pd

from fugaku_llm.report import numbers
from fugaku_llm.report.charts import COLOURS, Axis

_JAPANESE = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
# Controls, surrogates, and the overrides that would write the rest of a line backwards.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e]")


def _language(text: str) -> str:
    """Without it, browsers draw kanji in their Chinese forms."""
    return "ja" if _JAPANESE.search(text) else "en"


def _rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def render(template: str, **content: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fugaku_llm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = ("compact", "duration", "fixed", "percent", "signed", "size")
    templates.filters |= {name: getattr(numbers, name) for name in names}
    templates.filters |= {"language": _language, "rows": _rows}
    templates.globals |= {
        "axis_around": Axis.around,
        "axis_of_scores": Axis.of_scores,
        "colours": COLOURS,
    }
    return _UNSHOWABLE.sub("\ufffd", templates.get_template(template).render(content))
