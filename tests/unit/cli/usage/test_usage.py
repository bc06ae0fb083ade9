"""`tonnage usage`: its options, its prices, and its table and CSV."""

import csv
import io
from decimal import Decimal
from functools import partial

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.support.filled_ledger import printed
from tonnage.model.errors import Invalid
from tonnage.views.card_hours import CardHours, Gap, Hours, UnreadRecord, card_hours_csv
from tonnage.views.csv_text import csv_text
from tonnage.views.idle import Holder, IdleReport, idle_csv
from tonnage.views.prices import price_of, with_prices
from tonnage_cli.main import app
from tonnage_cli.usage import hours_view, idle_view
from tonnage_cli.usage.arguments import read_by, read_days, read_prices


def hours(granted, measured=0, used=None, **names):
    return Hours(granted=granted, measured=measured, used=used, memory_used=used and used / 2, **names)


REPORT = CardHours(
    "2026-03-01",
    "2026-03-31",
    ["namespace", "queue", "model"],
    [
        hours(0.1, namespace="ml", model="Tesla T4"),
        hours(1200.2, 900, 450, namespace="ml", model="NVIDIA A100-SXM4"),
        hours(2400, 2400, 600, namespace="web", model="NVIDIA A100-SXM4"),
    ],
    hours(3600.3, 3300, 1050),
)
HOLDER = Holder(
    "ml", "nb", "app", "n1", "A100", 1, 1, 16000, 100, 3000, 20, 90_000, 7300, {"a/mem": 3840}, 0.75
)
IDLE = IdleReport(
    [HOLDER, replace(HOLDER, pod="new", observed_seconds=700, idle_seconds=700, suggestion={})],
    3,
    5,
    4,
    2,
    0.75,
)


def test_the_table():
    report = replace(REPORT, recorded_from="2026-03-02T09:30:00Z")

    assert printed(partial(hours_view.draw, report), 110).splitlines() == [
        "Card-hours, 2026-03-01 to 2026-03-31 (UTC)",
        "",
        "Namespace  Model              Granted  Measured      Used  Compute  Memory",
        "web        NVIDIA A100-SXM4  2,400.00  2,400.00    600.00      25%     12%  █████░░░░░░░░░░░░░░░",
        "ml         NVIDIA A100-SXM4  1,200.20    900.00    450.00      50%     25%  ████░░░···",
        "ml         Tesla T4              0.10         -         -        -       -  ·",
        "Total                        3,600.30  3,300.00  1,050.00      32%     16%",
        "",
        "█ used  ░ not used  · not measured",
        "Percentages are of the measured hours.",
        "There are no records before 2026-03-02 09:30.",
    ]


@pytest.mark.parametrize(
    ("begin", "end", "said"),
    [
        ("", "2026-05-01T00:00:00Z", "No pod held a card."),
        ("2026-04-01T00:00:00Z", "2026-05-01T00:00:00Z", "Nothing is recorded for these days."),
        ("", "2026-02-28T23:59:00Z", "Nothing is recorded for these days."),
        ("", "", "Nothing has been recorded yet."),
    ],
)
def test_days_that_have_no_records_are_not_said_to_be_unused(begin, end, said):
    report = replace(REPORT, rows=[], recorded_from=begin, recorded_until=end)

    assert printed(partial(hours_view.draw, report)).splitlines()[2] == said


def test_a_csv_comes_with_a_warning_if_the_records_begin_after_its_first_day():
    report = replace(REPORT, recorded_from="2026-03-20T09:30:00Z")

    assert hours_view.warnings(report) == ["There are no records before 2026-03-20 09:30."]


def test_a_narrow_or_plain_terminal_keeps_the_numbers():
    assert "█" not in (narrow := printed(partial(hours_view.draw, REPORT), 80))
    assert "3,600.30  3,300.00  1,050.00" in narrow
    assert "Granted  Measured  Compute\n" in printed(partial(hours_view.draw, REPORT), 60)
    assert "####---???" in printed(partial(hours_view.draw, REPORT), encoding="ascii")


def test_all_that_is_missing_is_said():
    report = replace(
        with_prices(REPORT, {"A100": Decimal(2)}, ["namespace"]),
        gaps=[Gap("2026-03-05T10:00:00Z", "2026-03-05T12:30:00Z")] * 7,
        unread=[UnreadRecord("2026-03-09", "tonnage-usage-2026-03-09", "newer")],
        folded=["2026-03-10"],
    )

    text = printed(partial(hours_view.draw, report))

    for part in (
        "from 2026-03-05 10:00 to 2026-03-05 12:30",
        "2 further gaps",
        "03-09 was written by a newer",
    ):
        assert part in text
    for part in ("under (other)", "No price for Tesla T4", "4,800.00", "no price"):
        assert part in text


def test_costs_are_exact_and_a_model_without_a_price_is_not_free():
    prices = {"A100": Decimal("0.1"), "T4": Decimal("0.3")}

    full = with_prices(REPORT, prices, ["namespace"])
    partly = with_prices(REPORT, {"A100": prices["A100"]}, ["namespace"])

    assert card_hours_csv(full).splitlines() == [
        "namespace,granted_card_hours,measured_card_hours,used_card_hours,memory_used_card_hours,cost",
        "ml,1200.3,900.0,450.0,225.0,120.05",
        "web,2400.0,2400.0,600.0,300.0,240",
    ]
    assert full.total.cost == Decimal("360.05")
    assert [row.cost for row in (*partly.rows, partly.total)] == [None, 240, None]
    assert partly.unpriced == ["Tesla T4"]


@pytest.mark.parametrize(
    ("model", "price"),
    [("NVIDIA-A10", 1), ("NVIDIA A100-PCIE-40GB", 2), ("NVIDIA A100-SXM4-80GB", 3), ("NVIDIA A10G", 9)],
)
def test_a_price_is_for_whole_words_and_the_longest_name_wins(model, price):
    assert price_of(model, {"a10": 1, "A100": 2, "A100 SXM4": 3, "*": 9}) == price


def test_a_price_that_matches_no_model_is_named_even_if_another_covers_the_rest():
    prices = dict.fromkeys(("A10", "A100", "A100 SXM4", "*"), Decimal(1))

    assert hours_view.warnings(with_prices(REPORT, prices, ["namespace"])) == [
        "No model in this report matches the price of A10."
    ]
    assert hours_view.warnings(with_prices(replace(REPORT, rows=[]), prices, ["namespace"])) == []


def test_a_names_words_need_not_be_next_to_each_other():
    assert price_of("NVIDIA A100-SXM4-80GB", {"A100": 1, "A100-80GB": 2}) == 2


def test_two_prices_that_fit_alike_are_refused():
    with pytest.raises(Invalid, match="a price of its own"):
        price_of("NVIDIA A100", {"NVIDIA": 1, "A100": 2})


def test_prices_are_read_as_written_and_an_option_replaces_the_files(tmp_path):
    (file := tmp_path / "prices.yaml").write_text("4090: 010\nH100: 2.10\nT4: 1\n")

    prices = read_prices(["T4=0.35", "0.5"], file)

    assert {model: str(price) for model, price in prices.items()} == {
        "4090": "10",
        "H100": "2.10",
        "T4": "0.35",
        "*": "0.5",
    }


@pytest.mark.parametrize(
    "text", ["", "- 1", "H100:", "H100: 2,50", "H100: $2", "H100: -1", "H100: [1]", "a: 1e9"]
)
def test_a_bad_file_of_prices_is_named(tmp_path, text):
    (file := tmp_path / "prices.yaml").write_text(text)
    with pytest.raises(Invalid, match=r"prices\.yaml: "):
        read_prices([], file)


def test_days_and_dimensions():
    assert read_days("", "", "2024-02") == ("2024-02-01", "2024-02-29")
    assert read_days("2026-3-1", "", "") == ("2026-03-01", "")
    assert read_by(["day, model", "namespace", "day"]) == ["day", "model", "namespace"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--from 01/02/2026", "not a day, such as"),
        ("--to 2026-02-30", "not a day, such as"),
        ("--month 2026-13", "not a month"),
        ("--from 2026-03-02 --to 2026-03-01", "is after"),
        ("--month 2026-03 --to 2026-03-01", "cannot go with"),
        ("--by team", "choose from day, namespace, queue, model"),
        ("--price H100=nan", "a number such as 2.50"),
        ("--price =2", "names no model"),
        ("--price T4=1 --price T4=2", "given twice"),
        ("--idle --month 2026-03", "shows the present"),
    ],
)
def test_bad_options_are_refused_in_one_line(tmp_path, arguments, message):
    done = CliRunner().invoke(app, ["usage", "--dir", str(tmp_path), *arguments.split()])

    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", '";=1', "a\n=1"]
)
def test_a_name_is_no_formula_however_a_spreadsheet_splits_the_line(name):
    text = csv_text(["name", "amount"], [[name, 1e-06]])

    for delimiter in ",;\t":
        (_, row) = csv.reader(io.StringIO(text), delimiter=delimiter)
        assert not [cell for cell in row if cell.strip().startswith(("=", "+", "-", "@"))]
    assert text.endswith(",0.000001\r\n")


def test_a_name_cannot_drive_the_terminal():
    name = "\x1b[2J[red]x"
    report = with_prices(
        replace(REPORT, rows=[hours(1, model=name), hours(1, model=f"{name} y")]),
        {"y": Decimal(1)},
        ["model"],
    )
    idle = replace(IDLE, holders=[replace(HOLDER, model=name, container=name)])

    drawn = printed(partial(hours_view.draw, report)), printed(partial(idle_view.draw, idle))

    for text in (*drawn, card_hours_csv(report), idle_csv(idle)):
        assert "\x1b" not in text
        assert r"\x1b[2J[red]x" in text


def test_the_list_of_idle_slices():
    assert printed(partial(idle_view.draw, IDLE), 110).splitlines() == [
        "Of 5.00 cards granted, 2.00 are idle.",
        "",
        "Container   Cards    Idle         Peak MiB  Peak cores",
        "ml/nb/app    1.00     2 h  3,000 of 16,000   20 of 100",
        "ml/new/app   1.00  11 min  3,000 of 16,000   20 of 100",
        "",
        "Smaller requests would free 0.75 cards.",
        "",
        "Container  Observed  Frees  Request instead",
        "ml/nb/app      25 h   0.75  a/mem=3840",
        "",
        "A request covers the peaks so far and a fifth more.",
        "None is suggested before a container has been observed for 1 h.",
        "The use of 1.00 granted cards is not measured.",
        "Not listed: 3 smaller holders. -n NAME lists one namespace's.",
    ]


def test_a_narrow_terminal_has_a_line_for_each_resource():
    report = replace(IDLE, holders=[replace(HOLDER, suggestion={"a/mem": 3840, "a/cores": 25})])

    assert "0.75  a/mem=3840\n" + " " * 18 + "a/cores=25\n" in printed(partial(idle_view.draw, report), 80)


def test_nothing_is_called_busy_or_idle_where_nothing_is_measured():
    assert "none is known to be idle" in printed(partial(idle_view.draw, IdleReport([], 0, 5, 0, 0, 0)))
