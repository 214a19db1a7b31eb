import json

from clef_cli.console import notes, print_json, print_table


def test_a_users_text_is_printed_and_not_obeyed(capsys):
    code = "[/red]\x1b[2J:smile:"
    print_table(code, [code], [[code]])
    notes.print(code)
    printed = "".join(capsys.readouterr())
    assert printed.count(r"[/red]\x1b[2J:smile:") == 4


def test_json_stays_valid_when_a_figure_is_not_finite(capsys):
    print_json({"figures": [float("nan"), float("inf"), 1.5], "text": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"figures": [None, None, 1.5], "text": "NaN"}
