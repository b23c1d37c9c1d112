"""How Sphinx makes a site of the README and these pages. `make docs` builds it.

The README is the front page, and its tables under "The manual" are the menu. So a new page needs only its link there.
"""

import re
import runpy
from pathlib import Path

from sphinx.application import Sphinx

import gradwave

ROOT = Path(__file__).resolve().parent.parent

project = html_title = "gradwave"
release = gradwave.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path, html_css_files = ["site"], ["site.css"]
html_show_copyright = html_copy_source = False
highlight_language = "text"
myst_heading_anchors = 4
nb_execution_mode, nb_execution_timeout, nb_execution_in_temp = "force", 900, True
nb_execution_raise_on_error = nb_execution_show_tb = True
default_role = "literal"  # Docstrings mark code as Markdown does.
napoleon_use_ivar = True
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
add_module_names = False
autodoc_class_signature = "separated"
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"


def _front_page() -> str:
    readme = (ROOT / "README.md").read_text("utf-8")
    page = re.sub(r"\]\((?!https?:|#)", "](../", readme).replace("](../docs/", "](")
    manual = readme.partition("\n## The manual\n")[2].partition("\n## ")[0]
    for group in manual.split("\n### ")[1:]:
        pages = dict.fromkeys(re.findall(r"\]\(docs/([\w/-]+)\.(?:md|ipynb)", group))
        page += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {group.splitlines()[0]}", *pages, "```", ""])
    return page


def _python_reference() -> str:
    """An entry for each name that the project promises, and for no other."""
    promised = runpy.run_path(str(ROOT / "tests/promises/surface.py"))
    lines = ["## The package", "```{eval-rst}"]
    for name in sorted(gradwave.__all__, key=lambda name: (name[0].isupper(), name.endswith("Error"))):
        is_class = isinstance(getattr(gradwave, name), type)
        lines += [f".. auto{'class' if is_class else 'function'}:: gradwave.{name}"]
        lines += ["   :exclude-members: __init__, __new__"] if is_class else []
    lines += ["```", "## What your code is handed"]
    handed = {title: (kind, []) for title, kind in promised["HANDED_TO_USERS"].items()} | promised["IN_PART"]
    for title, (kind, members) in handed.items():
        lines += [f"### {title[0].upper()}{title[1:]}", "```{eval-rst}", f".. currentmodule:: {kind.__module__}"]
        lines += [f".. autoclass:: {kind.__qualname__}", f"   :members: {', '.join(members)}"]
        lines += ["   :exclude-members: __init__, __new__", "```"]
    return "\n".join(["", *lines, ""])


def _complete(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "index":
        source[0] = _front_page()
    elif name == "reference/python":
        source[0] += _python_reference()

    def for_the_site(link: re.Match[str]) -> str:
        """A link to a file of the repository becomes a download. A folder cannot, so its name is only shown."""
        target = ((ROOT / "docs" / name).parent / link[2]).resolve()
        if target.suffix == ".md" and not target.is_relative_to(ROOT / "docs"):  # MyST would take it for a page.
            return f"{{download}}`{link[1]} <{link[2]}>`"
        return link[1] if target.is_dir() else link[0]

    source[0] = re.sub(r"\[([^\]]+)\]\((\.\./[^)]+)\)", for_the_site, source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete)
