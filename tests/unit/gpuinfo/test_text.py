import pytest

from gpuinfo.text import format_csv, format_table, printable


def test_control_characters_are_escaped():
    assert printable("a\x1b[2J\n\u202eé") == "a\\x1b[2J\\n\\u202eé"


def test_table_aligns_columns_and_has_no_trailing_space():
    rows = [["long name", None, True], [0, ("a", "b"), False], ["\x1b", [], ""]]
    assert format_table(["A", "B", "C"], iter(rows)).split("\n") == [
        "A          B    C",
        "long name  -    true",
        "0          a b  false",
        "\\x1b",
    ]


def test_no_rows_leave_the_header():
    assert (format_table(["A", "B"], []), format_csv(["A", "B"], [])) == ("A  B", "A,B")


def test_csv_cells():
    rows = [[None, -1, -0.5, True, ("a", "b"), "x,y", "a\nb", ""]]
    assert format_csv(list("abcdefgh"), rows) == 'a,b,c,d,e,f,g,h\n,-1,-0.5,true,a b,"x,y",a\\nb,'


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((f"{sign}1", f"'{sign}1") for sign in "=+-@"),
        (" =1", "' =1"),
        ('"=1', '"\'""=1"'),
        ("a;=1; @b;c", "a;'=1;' @b;c"),
        ("113-A=1", "113-A=1"),
    ],
)
def test_csv_text_is_never_a_formula(text, cell):
    assert format_csv(["a"], [[text]]) == f"a\n{cell}"
