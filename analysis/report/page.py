"""The report: one HTML page that needs no other file, and its figures and tables beside it."""

import base64
import hashlib
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib

from gradwave.analysis.drawing import STYLE
from gradwave.analysis.report import (
    cell,
    flows,
    learning,
    outcomes,
    programs,
    provenance,
    rounds,
    target,
    traffic,
    workers,
)
from gradwave.analysis.report.content import Section
from gradwave.analysis.report.scope import Scope

PAGE = "report.html"
SECTIONS: dict[str, tuple[str, Callable[[Section], None]]] = {
    "troubles": ("Failures and notes", provenance.add_troubles),
    "results": ("Results", outcomes.add_results),
    "learning": ("Learning", learning.add_curves),
    "target": ("Time to target", target.add_targets),
    "differences": ("Differences", outcomes.add_differences),
    "rounds": ("Where the time goes", rounds.add_rounds),
    "programs": ("The programs", programs.add_programs),
    "workers": ("Workers", workers.add_workers),
    "cell": ("The cell", cell.add_cell),
    "queues": ("Queues and packets", traffic.add_queues),
    "background": ("Background traffic", traffic.add_background),
    "flows": ("Flows", flows.add_flows),
    "settings": ("Settings", provenance.add_settings),
}
_WARNING_SECTIONS = ("troubles", "settings")
_STYLE = {"axes.titlesize": 10.5, "axes.titley": 1}


def write_report(scope: Scope, folder: Path, on_progress: Callable[[float], None] = lambda done: None) -> None:
    """Fill an empty folder. `on_progress` hears how many of the `SECTIONS` are done."""
    sections: list[Section] = []
    with matplotlib.rc_context(STYLE | _STYLE):
        for name, (title, fill) in SECTIONS.items():
            section = Section(scope, folder, name, title, on_progress=lambda share: on_progress(len(sections) + share))
            fill(section)
            sections.append(section)
            on_progress(len(sections))
    templates = resources.files(__package__) / "templates"
    html, style, script = ((templates / f"page.{ending}").read_text("utf-8") for ending in ("html", "css", "js"))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(html).render(
        title=" · ".join(dict.fromkeys(point.folder or point.study.name for point in scope.every)),
        points=len(scope.listed),
        runs=sum(len(point.runs) for point in scope.points),
        warnings=[text for section in sections if section.name in _WARNING_SECTIONS for text in section.findings],
        findings=[text for section in sections if section.name not in _WARNING_SECTIONS for text in section.findings],
        sections=[section for section in sections if any(block["kind"] != "csv" for block in section.blocks)],
        style=style,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    (folder / PAGE).write_bytes(page.encode(errors="replace"))
