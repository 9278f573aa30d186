"""MkDocs' hooks, which add the pages from the repository's root and the reference to docs/."""

import re
from pathlib import Path

import reference_pages
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
FROM_ROOT = {
    "index.md": "README.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "LICENSE": "LICENSE",
}


def on_config(config: MkDocsConfig) -> None:
    config.nav.insert(2, {"Reference": reference_pages.navigation()})


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {uri: (ROOT / name).read_text("utf-8") for uri, name in FROM_ROOT.items()}
    for uri, text in (pages | reference_pages.pages()).items():
        files.append(File.generated(config, uri, content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"  # doctest: .*|^<BLANKLINE>$", "", markdown, flags=re.M)
    # In a table GitHub needs a bar in code to be escaped, and MkDocs would show the backslash.
    markdown = markdown.replace("\\|", "|")
    # The root's pages are a level above the others in the repository, and beside them on the site.
    return re.sub(r"\]\((docs/|\.\./(?=[A-Z]+\.md))", "](", markdown)
