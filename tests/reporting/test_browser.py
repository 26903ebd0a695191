"""The page in real Chromium, opened from disk."""

import csv
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

import explainkit
from tests.helpers import assay_rows, write_csv

AXE = Path(sys.prefix) / "node_modules/axe-core/axe.min.js"
HOSTILE = '</script><img src=x onerror="window.hacked=1">{{ 7*7 }}<b>'
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@contextmanager
def opened(browser, report, folder, suffix="", **options):
    report.save(path := folder / "report.html")
    problems = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r.url),
        )
        page.goto(path.as_uri() + suffix)
        if options.get("java_script_enabled", True):
            page.wait_for_selector("html[data-ready=charts]", state="attached")
        yield page
    assert not problems


@pytest.fixture(scope="module", params=["graph_model", "molecule_model"])
def report(request):
    return explainkit.report(request.getfixturevalue(request.param), split="all", limit=30)


@pytest.fixture(scope="module")
def shared_page(browser, report, tmp_path_factory):
    with opened(browser, report, tmp_path_factory.mktemp("page")) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.locator("#reset").dispatch_event("click")
    return shared_page


def shown(page):
    return page.eval_on_selector_all(".example", "all => all.map(e => Number(e.dataset.example))")


def listed(page):
    """The examples of every page, in order."""
    found = shown(page)
    while page.is_enabled("#next"):
        page.click("#next")
        found += shown(page)
    return found


def drawn(panel, key="node"):
    rows = panel.locator(f"[data-{key}]").evaluate_all(
        f"all => all.map(e => [+e.dataset.{key}, +e.dataset.value, +e.getAttribute('fill-opacity'),"
        " e.getAttribute('fill'), +e.getAttribute('cx')])"
    )
    return list(zip(*sorted(rows), strict=True))


def results(report):
    return [example["results"][0] for example in report.findings["examples"]]


def test_drawn_values_and_charts_are_the_findings(page, report):
    example, figures = report.findings["examples"][0], report.findings["models"][0]["evaluation"]
    for name, scores in example["results"][0]["scores"].items():
        panel = page.locator(f".example >> nth=0 >> [data-layer={name}]")
        _, values, opacities, fills, x = drawn(panel)
        assert (list(values), list(x)) == (scores["nodes"], example["drawing"]["x"])
        signed = report.findings["explainers"][name]["signed"]
        by_strength = [
            o
            for _, o in sorted(zip(map(abs, values) if signed else values, opacities, strict=True))
        ]
        assert by_strength == sorted(by_strength)
        assert not signed or all(
            (fill == "#2f7fd0") == (v < 0) for fill, v in zip(fills, values, strict=True)
        )
        row = page.locator(f".faithfulness [data-explainer={name}] .value")
        assert float(row.inner_text()) == pytest.approx(
            figures["explainers"][name]["faithfulness"]["gain"], abs=0.0051
        )
    edges, values, *_ = drawn(page.locator(".example >> nth=0 >> [data-layer=saliency]"), "edge")
    assert list(values) == [
        example["results"][0]["scores"]["saliency"]["edges"][edge] for edge in edges
    ]
    curves = page.eval_on_selector(
        "[data-chart=removed]", "plot => plot.data.map(trace => trace.y)"
    )
    assert curves == [
        entry["faithfulness"]["curves"]["removed"] for entry in figures["explainers"].values()
    ]
    assert page.locator(".plot").count() == page.locator(".plot:has(.scatterlayer .trace)").count()


def test_pointer_and_keyboard_are_linked_across_panels(page, report):
    card, scores = page.locator(".example").first, results(report)[0]["scores"]
    top = max(range(len(scores["saliency"]["nodes"])), key=scores["saliency"]["nodes"].__getitem__)

    def check():
        for name, each in scores.items():
            node, value = (
                card.locator(f"[data-layer={name}] .reading").inner_text().split("#")[1].split(": ")
            )
            assert (int(node), float(value)) == (top, each["nodes"][top])
        assert card.locator(".cursor[visibility=visible]").count() == card.locator(".panel").count()

    card.locator(f"[data-layer=rationale] [data-node='{top}']").hover(force=True)
    check()
    page.mouse.move(0, 0)
    expect(card.locator(".reading.live")).to_have_count(0)
    card.locator("[data-layer=saliency] > svg").press("ArrowRight")
    check()


def test_the_slider_and_the_scale(page, report):
    panel = page.locator(".example >> nth=0 >> [data-layer=saliency]")
    page.fill("[name=share]", "20")
    _, values, opacities, *_ = drawn(panel)
    kept = [value for value, opacity in zip(values, opacities, strict=True) if opacity]
    assert sorted(kept) == sorted(values)[-len(kept) :]
    # A node at the bottom of the scale has no colour, even among the top share.
    coloured = sum(value > min(values) for value in values)
    assert len(kept) == pytest.approx(min(0.2 * len(values), coloured), abs=1)
    ranges = page.locator("[data-layer=saliency] .reading")
    assert len(set(ranges.all_inner_texts())) > 1
    page.select_option("[name=scale]", "shared")
    assert len(set(ranges.all_inner_texts())) == 1


def test_filters(page, report):
    each, classes = list(enumerate(results(report))), report.findings["task"]["classes"]
    assert listed(page) == list(range(len(each)))
    page.click("#previous")
    assert shown(page)[0] == (len(each) - 1) // 6 * 6 - 6
    page.select_option("[name=predicted]", "1")
    assert listed(page) == [i for i, result in each if result["prediction"] == classes[1]]
    page.click("#reset")
    for outcome in ("right", "wrong"):
        page.select_option("[name=outcome]", outcome)
        assert listed(page) == [
            i for i, result in each if result["correct"] == (outcome == "right")
        ]
    page.select_option("[name=outcome]", "")
    page.select_option("[name=agreement]", "agree")
    low = [each[i][1]["disagreement"] for i in listed(page)]
    page.select_option("[name=agreement]", "disagree")
    assert max(low) < min(each[i][1]["disagreement"] for i in listed(page))


def test_search_and_sort(page, report):
    examples = report.findings["examples"]
    for text in filter(None, (examples[7]["id"].upper(), examples[7]["smiles"])):
        page.fill("[name=search]", text)
        assert 7 in shown(page)
        assert len(listed(page)) < len(examples) / 2
    page.fill("[name=search]", "no such thing")
    expect(page.locator("#status")).to_have_text("No example matches.")
    page.fill("[name=search]", "")
    middle = 0.5 * (report.findings["task"]["kind"] == "binary")
    keys = {
        "size": lambda e: len(e["drawing"]["x"]),
        "doubt": lambda e: abs(e["results"][0]["probability"] - middle),
        "disagreement": lambda e: -e["results"][0]["disagreement"],
        "id": lambda e: (len(e["id"]), e["id"]),
    }
    for order, key in keys.items():
        page.select_option("[name=sort]", order)
        assert [key(examples[i]) for i in shown(page)] == sorted(map(key, examples))[:6]


def test_a_pattern_and_a_link_lead_to_their_examples(browser, page, report, tmp_path):
    card = page.locator("[data-pattern]").first
    _, group, rank = map(int, card.get_attribute("data-pattern").split())
    card.press("Enter")
    assert (
        listed(page)
        == report.findings["models"][0]["patterns"][group]["patterns"][rank]["examples"]
    )
    page.locator("#reset").dispatch_event("click")
    page.locator(".permalink").nth(3).click()
    assert shown(page) == [3]
    with opened(browser, report, tmp_path, "#example-21") as fresh:
        assert shown(fresh) == [20]


def downloaded(page, selector):
    with page.expect_download() as download:
        page.locator(selector).first.click()
    return Path(download.value.path()).read_text("utf-8")


def test_downloads(page, report):
    example = report.findings["examples"][0]
    picture = ElementTree.fromstring(downloaded(page, "[data-layer=saliency] button"))
    assert len(picture.findall(".//{*}circle")) == len(example["drawing"]["x"])
    rows = list(csv.DictReader(downloaded(page, ".save-scores").splitlines()))
    nodes = [
        float(row["score"])
        for row in rows
        if row["explainer"] == "saliency" and not row["other_node"]
    ]
    assert nodes == example["results"][0]["scores"]["saliency"]["nodes"]
    everything = csv.DictReader(downloaded(page, "#save-all").splitlines())
    assert {row["id"] for row in everything} == {each["id"] for each in report.findings["examples"]}


def test_the_summary_and_tables_need_no_javascript(browser, report, tmp_path):
    with opened(browser, report, tmp_path, java_script_enabled=False) as page:
        assert report.findings["models"][0]["summary"]["trust"] in page.inner_text("#summary")
        assert page.is_visible(".faithfulness")
        assert not page.is_visible("#controls")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_it_fits_the_screen_and_axe_finds_nothing_serious(browser, report, tmp_path, scheme, width):
    with opened(
        browser, report, tmp_path, color_scheme=scheme, viewport={"width": width, "height": 800}
    ) as page:
        page.locator("summary").first.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if not AXE.exists() and not os.environ.get("CI"):
            pytest.skip("axe-core is installed by `make test` where npm is found")
        page.evaluate(AXE.read_text())
        violations = page.evaluate("axe.run()")["violations"]
        assert not [
            (v["id"], v["nodes"][0]["html"])
            for v in violations
            if v["impact"] in ("serious", "critical")
        ]


@pytest.mark.parametrize("regression", [False, True])
def test_hostile_text_stays_text_while_models_are_compared(browser, tmp_path, regression):
    rows = [
        (
            f"={HOSTILE}{i}",
            smiles,
            i / 3 if regression else f"{HOSTILE}{i % 3}",
            f"{HOSTILE}{i % 2}",
        )
        for i, (_, smiles, _) in enumerate(assay_rows(30)[1:])
    ]
    path = write_csv(tmp_path / "<i>.csv", [("id", "smiles", HOSTILE, "site"), *rows])
    explainkit.register_explainer("<b>x", lambda model, graphs, target: graphs.in_degree)
    models = [
        explainkit.train(name, path, label_column=HOSTILE, epochs=1) for name in ("coco", "plain")
    ]
    report = explainkit.report(models, path, group_column="site", explainers="rationale,<b>x")
    with opened(browser, report, tmp_path) as page:
        assert page.locator("img, main b:not(.card b)").count() == 0
        assert page.evaluate("window.hacked") is None
        for place in ("header", "#audit", ".example h3"):
            assert HOSTILE in page.locator(place).first.inner_text()
        assert "<b>x" in page.locator("[data-chart=removed] .legend").first.text_content()
        assert page.locator(".example").first.locator(".outcome strong").all_inner_texts() == [
            "coco",
            "plain",
        ]
        assert downloaded(page, ".save-scores").splitlines()[1].startswith("\"'=</script>")
        if regression:
            assert page.locator("[data-chart=parity] .xtitle").first.text_content() == HOSTILE
            for order, key in (("error", "error"), ("value", "prediction")):
                page.select_option("[name=sort]", order)
                assert results(report)[shown(page)[0]][key] == max(
                    each[key] for each in results(report)
                )
