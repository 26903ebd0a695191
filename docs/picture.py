"""Make the README's picture: python docs/picture.py REPORT.html PICTURE.png"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

# The first screen of the report, and one example of the explorer below it.
_CROP = """
    body { padding: 28px 32px 20px }
    nav, footer, #explainers, #audit, #performance, #explorer-title, .intro, .controls, .pager,
    .explorer-bar, .example ~ .example, .card ~ .card { display: none }
    section + section { margin-top: 20px; padding-top: 0; border: 0 }
    #patterns-title { display: none }
    #summary { margin-top: 0 }
    #explorer { margin-top: 4px }
"""


def main(report: Path, picture: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1240, "height": 400})
        page.goto(report.resolve().as_uri())
        page.fill("[name=search]", "house on tree")
        page.add_style_tag(content=_CROP)
        page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
