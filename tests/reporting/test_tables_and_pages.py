from lissom.reporting.pages import element, page
from lissom.reporting.tables import Table, format_csv

TABLE = Table(
    ["name", "unused", "n", "note"], [["層", "", "1", "a\nb"], ["x", "", "100", ""]], [0, 3]
)


def test_text_is_aligned_by_its_width_in_a_terminal():
    assert TABLE.without_empty_columns().text().split("\n") == [
        "name    n  note",
        "層      1  a\\nb",
        "x     100",
    ]


def test_markdown_marks_the_columns_of_numbers():
    assert TABLE.without_empty_columns().markdown().split("\n") == [
        "| name |   n | note     |",
        "| ---- | --: | -------- |",
        "| 層   |   1 | ` a\\nb ` |",
        "| x    | 100 |          |",
    ]


def test_csv_escapes_formulas_but_not_negative_numbers():
    assert format_csv([["=a;@b", -1.5, None, ["-c", "d"]]]) == "'=a;'@b,-1.5,,'-c | d\n"


def test_a_page_escapes_all_but_its_own_markup():
    text = page("<t>", "<b>", element("p", "<i>層", element("u"), title='"'), style="")
    assert "<title>&lt;t&gt;</title>" in text
    assert '&lt;b&gt;\n<p title="&quot;">&lt;i&gt;&#23652;<u></u></p>' in text
    assert "<script" not in text
