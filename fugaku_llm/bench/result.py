"""What every suite returns, as a table for people or JSON for programs."""

import json
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class BenchResult:
    rows: pd.DataFrame
    speedup: float
    """The suite's headline ratio over its fastest peer."""
    basis: str = "measured"
    """measured, emulated or modelled."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Hardware, threads and whatever else a reader needs to judge the rows."""

    def as_json(self) -> str:
        rows = json.loads(self.rows.to_json(orient="records"))
        content = {"speedup": self.speedup, "basis": self.basis, **self.facts, "rows": rows}
        return json.dumps(content, indent=1)

    def as_table(self) -> str:
        table = self.rows.to_string(index=False, float_format=lambda value: f"{value:.4g}")
        facts = [f"{name}: {value}" for name, value in self.facts.items()]
        return "\n".join([*facts, "", table, "", f"speedup: {self.speedup:.2f}× ({self.basis})"])
