"""The HTML report, in headless Chromium. Each test also fails on a request or a console message."""

import math

import numpy as np
import onnx
import pytest

import lissom
from support.browser import open_browser

NAMES = [
    "<script>document.title = 'ran'</script>",
    "</script><b>bold</b>",
    "<!--<script>",
    "\"double\", 'single', `back` \\",
    "=1+1",
    "&lt; $data ${script} naïve 層",
]


def row(name, seconds, operations=0, size=1000, **others):
    return {
        "name": name,
        "kind": "kernel",
        "site": 0,
        "device": "cpu(0)",
        "calls": 1,
        **dict.fromkeys(("seconds", "min_seconds", "max_seconds"), seconds),
        "operations": operations,
        "bytes": size,
        "nodes": [],
        "metrics": {},
        "inputs": ["f32[4, 8]"],
        "outputs": ["f32[4]"],
        "shapes_vary": False,
        **others,
    }


def report(rows, **others):
    """Its rows run once each, in order."""
    starts = np.cumsum([0, *(row["seconds"] for row in rows)]).tolist()
    fields = {
        "runs": 1,
        "per_run": True,
        "target": "x86-64-v3",
        "threads": 1,
        "peak_bytes": 0,
        "limits": {"gflops": 100, "gbps": 10},
        "timeline": [[i, starts[i], row["seconds"]] for i, row in enumerate(rows)],
        "events": len(rows),
        "notes": [],
    }
    return lissom.Report([row | {"site": i} for i, row in enumerate(rows)], **fields | others)


def sample():
    """`matmul` is on the flat of the roof, `add` on its slope, and `exp` a tenth of the way up."""
    return report(
        [
            row("add", 0.002, 2e7, 2e7, nodes=["layer0/Add"], metrics={"faults": 1200}),
            row("matmul", 0.006, 6e8, 6e6, nodes=["layer0/MatMul"], metrics={"faults": 4}),
            row("copy", 0.001, nodes=["Transpose"]),
            row("matmul", 0.012, 12e8, 12e6, nodes=["layer1/MatMul"], metrics={"faults": 5}),
            row("exp", 0.0045, 4.5e7, 4.5e6, nodes=["layer1/Exp"]),
        ]
    )


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    file, requests, messages = tmp_path / "profile.html", [], []
    page = browser.new_page(viewport={"width": 1280, "height": 1000}, offline=True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))

    def opened(shown):
        file.write_text(shown.html(), "ascii")
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert set(requests) == {file.as_uri()}
    assert messages == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def column(page, title):
    return texts(page, f"td:nth-child({texts(page, 'th').index(title) + 1})")


def numbers(page, selector, attribute):
    read = "(nodes, name) => nodes.map((node) => Number(node.getAttribute(name)))"
    return page.locator(selector).evaluate_all(read, attribute)


def test_the_policy_allows_only_the_pages_own_script_and_style(show):
    content = show(sample()).get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    policy = dict(part.split(" ", 1) for part in content.split("; "))
    assert policy["default-src"] == "'none'"
    for name in ("script-src", "style-src"):
        (source,) = policy[name].split()
        assert source.startswith("'sha256-")


def test_the_table_sorts_by_mouse_and_keyboard(show):
    page = show(sample())

    def order():
        (title,) = texts(page, "th[aria-sort]")
        return title, page.get_attribute("th[aria-sort]", "aria-sort"), column(page, "Kernel")

    assert order() == ("Total, ms", "descending", ["matmul", "exp", "add", "copy"])
    assert column(page, "Total, ms") == ["18.000", "4.500", "2.000", "1.000"]
    page.click("th button:text-is('Kernel')")
    assert order() == ("Kernel", "ascending", ["add", "copy", "exp", "matmul"])
    page.keyboard.press("Enter")
    assert order() == ("Kernel", "descending", ["matmul", "exp", "copy", "add"])
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Space")
    assert order() == ("#", "ascending", ["add", "matmul", "copy", "exp"])
    for expected in (["1,200", "9", "", ""], ["9", "1,200", "", ""]):
        page.click("th button:text-is('faults')")
        assert column(page, "faults") == expected


def test_the_filter_and_the_switch_apply_to_the_plots_too(show):
    page = show(sample())
    page.check("#by-site")
    assert column(page, "Kernel") == ["matmul", "matmul", "exp", "add", "copy"]
    assert page.locator("circle").count() == 4
    page.fill("#filter", "LAYER1 f32")
    assert column(page, "Nodes") == ["layer1/MatMul", "layer1/Exp"]
    assert page.inner_text("#table-note") == "2 of 5 rows: 16.5 ms, 64.7% of the time."
    for view in ("#timeline", "#roofline"):
        assert page.locator(f"{view} .mark:not(.dimmed)").count() == 2


def test_the_roofline_is_logarithmic_and_points_have_the_area_of_their_time(show):
    page = show(sample())
    matmul, exp, add = zip(*(numbers(page, "circle", a) for a in ("cx", "cy", "r")), strict=True)
    corners = page.get_attribute(".roof", "points").split()
    foot, ridge, end = (tuple(map(float, corner.split(","))) for corner in corners)
    # At 100, 10 and 1 operations a byte, and 100, 10 and 10 GFLOP/s.
    assert matmul[0] - exp[0] == pytest.approx(exp[0] - add[0])
    assert ridge == pytest.approx((exp[0], matmul[1]))
    assert end[1] == pytest.approx(matmul[1])
    assert matmul[1] < exp[1] == pytest.approx(add[1])
    assert math.dist(foot, add[:2]) + math.dist(add[:2], ridge) == pytest.approx(
        math.dist(foot, ridge)
    )
    assert (matmul[2] / exp[2], matmul[2] / add[2]) == pytest.approx((2, 3))
    assert "no operations: 1 (3.9% of the time)" in page.inner_text("#roofline-note")


def test_the_timeline_describes_zooms_and_moves(show):
    page = show(sample())
    whole = numbers(page, "rect", "width")
    assert np.divide(whole, whole[2]) == pytest.approx([2, 6, 1, 12, 4.5], rel=0.02)
    page.locator("rect").nth(1).hover()
    for text in ("matmul", "6 ms", "f32[4, 8]", "f32[4]", "layer0/MatMul"):
        assert text in page.inner_text("#tooltip")
    page.mouse.wheel(0, -200)
    page.locator("rect").nth(4).wait_for(state="detached")
    assert numbers(page, "rect", "width")[1] == pytest.approx(2 * whole[2], rel=0.02)
    before, box = numbers(page, "rect", "x")[2], page.locator("#timeline").bounding_box()
    page.mouse.move(600, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(500, box["y"] + 40, steps=2)
    page.mouse.up()
    assert numbers(page, "rect", "x")[2] == pytest.approx(before - 100)
    assert page.locator(".selected").count() == 0
    page.click("#zoom-reset")
    assert numbers(page, "rect", "width") == whole
    page.press("#timeline", "+")
    assert len(numbers(page, "rect", "width")) == 3


@pytest.mark.parametrize("target", ["rect >> nth=3", "circle >> nth=0", "td >> nth=1"])
def test_a_kernel_selected_in_one_view_is_highlighted_in_all(show, target):
    page = show(sample())
    page.click(target)
    assert texts(page, "tr.selected td:nth-child(2)") == texts(page, "#details h3") == ["matmul"]
    assert numbers(page, "circle.selected", "r") == [max(numbers(page, "circle", "r"))]
    assert numbers(page, "rect:not(.dimmed)", "x") == numbers(page, "rect", "x")[1::2]
    page.keyboard.press("Escape")
    assert page.locator(".selected, .dimmed").count() == 0
    page.press("#rows tr >> nth=1", "Enter")
    assert texts(page, "#details h3") == ["exp"]


def test_names_stay_plain_text(show):
    rows = [
        row(name, 0.001, 1e6 * 4**i, nodes=[name], outputs=[name], metrics={name: 1})
        for i, name in enumerate(NAMES)
    ]
    page = show(report(rows, notes=NAMES, target=NAMES[1]))
    assert column(page, "Kernel") == column(page, "Nodes") == texts(page, "#notes li") == NAMES
    assert set(NAMES) <= set(texts(page, "th"))
    assert NAMES[1] in page.inner_text("#summary")
    assert NAMES[1] in texts(page, "#timeline .name")
    for i, name in enumerate(NAMES):
        page.locator("rect").nth(i).click()
        for place in ("#tooltip", "#details"):
            assert texts(page, f"{place} h3, {place} dd:last-child") == [name, name]
    assert page.title() == "Lissom profile"
    assert page.locator("script, b").count() == 2


def test_odd_characters_and_metrics_are_shown(show):
    metrics = {"__proto__": np.float32(2.5), "ratio": math.nan}
    page = show(report([row("k", 0, nodes=["a\nb\u202e\ud800"], metrics=metrics)]))
    assert column(page, "Nodes") == [r"a\nb\u202e\ud800"]
    assert column(page, "__proto__") + column(page, "ratio") == ["2.5", ""]


def test_an_empty_report(show):
    page = show(report([], runs=0))
    assert page.locator(".mark").count() == 0
    assert page.inner_text("#roofline-note") == "No kernel to plot."
    assert page.inner_text("#details-note") == "There are no rows."


def test_thousands_of_rows_and_a_cut_timeline(show):
    rows = [row(f"k{i}", (i + 1) * 1e-6, 1000 * i + 1, nodes=[f"n{i}"]) for i in range(5000)]
    timeline = [[i % 5000, i * 1e-6, 1e-6] for i in range(20_000)]
    page = show(report(rows, timeline=timeline, events=10**6))
    assert "first 20,000 of the last run's 1,000,000 events" in page.inner_text("#timeline-note")
    assert page.locator("circle").count() == 5000
    assert page.locator("rect").count() < 1280
    assert column(page, "Kernel") == [f"k{i}" for i in range(4999, 4749, -1)]
    page.click("#next")
    assert column(page, "Kernel")[0] == "k4749"
    page.locator("rect").first.dispatch_event("click")
    assert texts(page, "tr.selected td:nth-child(2)") == ["k0"]
    assert page.inner_text("#range") == "4,751 to 5,000"
    page.keyboard.press("Escape")
    page.fill("#filter", "n1234")
    assert column(page, "Kernel") == ["k1234"]
    assert page.locator("rect:not(.dimmed)").count() == 4


def test_the_colours_follow_the_scheme(show):
    page, colours = show(sample()), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colours == ["rgb(244, 245, 247)", "rgb(17, 20, 25)"]


def test_a_real_profile_and_one_without_a_timeline(show):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> f (float[n] x) => (float[n] y) { y = Exp(x) }'
    )
    model.graph.node[0].name = NAMES[1]
    vm = lissom.VirtualMachineProfiler(lissom.compile(model), threads=1)
    profile = vm.profile(np.ones(4096, np.float32), collectors=[lissom.SystemCounters()])
    page = show(profile)
    assert NAMES[1] in column(page, "Nodes")
    assert "VM overhead" in column(page, "Kernel")
    (kernel,) = (row for row in profile.calls if row["kind"] == "kernel")
    assert set() < set(kernel["metrics"]) <= set(texts(page, "th"))
    assert page.is_visible("#timeline")

    alone = vm.run_individual()
    page = show(alone)
    assert texts(page, "#notes li") == alone.notes
    assert page.inner_text("#timeline-note") == "This report has no timeline."
    assert page.is_hidden("#timeline")
    assert page.locator("circle").count() == 1
