import itertools
import json

import pytest
from markdown_it import MarkdownIt

import lissom
from lissom import suite as s
from support.browser import open_browser

HARDWARE = {"processor": "Z", "architecture": "x86_64", "target": None, "cpus": 2, "version": "0"}
HOSTILE = "<img src=x onerror=alert(1)> | *a* [b](c) `d` @e #1 www.f.org &amp; \\|\x1b\n"


def measured(seconds, *, delays=(0,) * 10, **fields):
    """`delays` are what noise adds to each turn, in percent."""
    turns = [
        {"samples": [x * 1.1] * 3, "fastest_seconds": x, "peak_bytes": 10**8}
        for x in (seconds * (1 + delay / 100) for delay in delays)
    ]
    return {
        "name": "net",
        "tool": "lissom",
        "device": "host",
        "status": "ok",
        "share_of_limit": 0.5,
        "turns": turns,
    } | fields


def compiled(**fields):
    usual = {"compile_seconds": 10, "file_bytes": 1000, "kernels": 5}
    return {"name": "net", "status": "ok"} | usual | fields


@pytest.fixture
def save(tmp_path):
    """Writes results in the first format."""
    numbers = itertools.count()

    def write(runs=(), modules=(), **fields):
        path = tmp_path / f"{next(numbers)}.json"
        head = {"format": "lissom suite results", "version": 1, "started": "2026-01-01"}
        head |= {"is_complete": True, "versions": {"lissom": "0"}, "hardware": HARDWARE}
        path.write_text(json.dumps(head | {"runs": dict(runs), "modules": dict(modules)} | fields))
        return path

    return write


def verdicts(comparison, metric):
    return {x.id: x.verdict for x in comparison.changes if x.metric == metric}


NOISY = (0, 2, 5, 7, 8, 8, 12, 15, 30, 100)


@pytest.mark.parametrize(
    ("seconds", "delays", "verdict"),
    [
        (1.04, [0] * 10, "similar"),
        (1.06, [0] * 10, "regressed"),
        (0.94, [0] * 10, "improved"),
        (1.08, NOISY, "similar"),
        (0.92, NOISY, "similar"),
        (1.2, NOISY, "regressed"),
        (0.8, NOISY, "improved"),
    ],
)
def test_the_allowance_for_noise_grows_with_the_noise(save, seconds, delays, verdict):
    files = [save({"a": measured(x, delays=delays)}) for x in (1, seconds)]
    assert verdicts(s.compare_results(*files), "latency") == {"a": verdict}
    assert verdicts(s.compare_results(*files, {"Latency": 30}), "latency") == {"a": "similar"}


def test_a_slow_spell_over_most_of_a_run_is_no_regression(save):
    spell = save({"a": measured(1, delays=[1, *[60] * 9])})
    assert not s.compare_results(save({"a": measured(1)}), spell).has_regression


def test_a_slow_spell_over_half_of_the_base_hides_no_regression(save):
    base = save({"a": measured(1, delays=[0, 30] * 5)})
    assert s.compare_results(base, save({"a": measured(1.25)})).has_regression


def test_one_lucky_turn_of_the_base_is_no_regression(save):
    base = save({"a": measured(1, delays=[-20, *[0] * 9])})
    assert not s.compare_results(base, save({"a": measured(1)})).has_regression


def test_modules_have_thresholds_of_their_own(save):
    new = {
        "a": compiled(file_bytes=1060, compile_seconds=14.9, kernels=9),
        "b": compiled(file_bytes=1040, compile_seconds=15.1),
    }
    files = save(modules=dict.fromkeys(new, compiled())), save(modules=new)
    comparison = s.compare_results(*files)
    assert verdicts(comparison, "size") == {"a": "regressed", "b": "similar"}
    assert verdicts(comparison, "compile_time") == {"a": "similar", "b": "regressed"}
    assert verdicts(comparison, "kernels")["a"] == "similar"
    assert verdicts(s.compare_results(*files, {"kernels": 0}), "kernels")["a"] == "regressed"


def test_what_comes_goes_breaks_and_mends(save):
    ok, wrong = measured(1), measured(1, status="wrong", detail="it differs")
    skipped = measured(1, delays=(), status="skipped")
    base = {"gone": ok, "skipped": ok, "breaks": ok, "mends": wrong, "stays": wrong}
    new = {"comes": ok, "skipped": skipped, "breaks": wrong, "mends": ok, "stays": wrong}
    comparison = s.compare_results(save(base), save(new, is_complete=False))
    assert verdicts(comparison, "status") == {
        "breaks": "regressed",
        "mends": "improved",
        "comes": "new",
        "gone": "missing",
        "skipped": "missing",
        "stays": "similar",
    }
    assert comparison.notes == ["The new run is unfinished."]


def test_an_unfinished_run_does_not_pass(save, cli):
    runs = {"a": measured(1)}
    status, _, err = cli(f"compare {save(runs)} {save(runs, is_complete=False)}")
    assert (status, "is unfinished" in err) == (1, True)


def test_a_changed_source_is_noted(save):
    files = (save(modules={"m": compiled(source_checksum=x)}) for x in "ab")
    assert s.compare_results(*files).notes == ["The source of net has changed."]


def test_a_speed_up_is_over_a_peer_on_the_same_case(save, cli):
    runs = {
        "a": measured(1, case="a", status="failed"),
        "a's peer": measured(50, case="a", tool="onnxruntime"),
        "b": measured(1, case="b"),
        "b's peer": measured(2, case="b", tool="onnxruntime"),
    }
    rows = [line.split() for line in cli(f"show {save(runs)}")[1].splitlines()]
    assert ["net", "1100.00", "2200.00", "2.00", "50%", "unchecked"] in rows
    assert ["net", "55000.00"] in rows


def test_the_command_exits_with_1_on_a_regression(save, cli, tmp_path):
    base, new = save({"a": measured(1)}), save({"a": measured(2)})
    status, out, _ = cli(f"compare {base} {new}")
    assert (status, "+100.0%" in out, "1 regressed" in out) == (1, True, True)
    assert cli(f"compare {new} {base}")[0] == 0
    assert cli(f"compare {base} {new} --threshold latency=150%")[0] == 0
    assert json.loads(cli(f"compare {base} {new} --json")[1])["has_regression"]
    assert cli(f"compare {base} {new} -o {tmp_path}/a.md")[0] == 1
    assert "| regressed | net" in (tmp_path / "a.md").read_text()
    assert "the nearest is 'latency'" in cli(f"compare {base} {new} --threshold latncy=1")[2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format": "other"}, "does not hold the results"),
        ({"version": 3}, "its version is 3"),
        ({"runs": {"a": measured(0)}}, "must be positive"),
        ({"hardware": []}, "hardware: expected"),
    ],
)
def test_other_files_are_refused(save, fields, message):
    with pytest.raises(lissom.Error, match=message):
        s.load_results(save(**fields))


def hostile_comparison(save, name=HOSTILE):
    base, new = ({"a": measured(x, name=name), "b": measured(1)} for x in (1, 1.5))
    return s.compare_results(save(base, {"m": compiled()}), save(new, {"m": compiled()}))


@pytest.mark.parametrize("name", [HOSTILE, "_a_", "a ~~b~~", "$a$", "<!--", "``a", "plain_name"])
def test_names_stay_text_in_markdown(save, name):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(hostile_comparison(save, name).markdown())
    )
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {x.type for cell in cells for x in cell} <= {"text", "code_inline"}
    shown = name.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert [shown] in [[x.content for x in cell] for cell in cells]


def test_the_page_has_charts_and_plain_names(save, tmp_path):
    (file := tmp_path / "page.html").write_text(hostile_comparison(save).html())
    with open_browser() as browser:
        page, messages = browser.new_page(offline=True), []
        page.on("console", lambda message: messages.append(message.text))
        page.goto(file.as_uri())
        row = page.locator("tr.regressed")
        assert HOSTILE[:-2] in row.text_content()
        assert (page.locator("img").count(), row.locator("circle").count()) == (0, 20)
        bar, zero = (row.locator(shape).bounding_box() for shape in ("rect", "line"))
        assert bar["width"] > 100
        assert bar["x"] == pytest.approx(zero["x"], abs=1)
    assert messages == []
