"""Other forms of the view's answers, which the page asks for with `as`. The commands use the same code."""

from collections.abc import Callable

import msgspec
from aiohttp import web

from tonnage.api.explain import Explanation
from tonnage.runtime.http import json_response
from tonnage.views.card_hours import CardHours, card_hours_csv
from tonnage.views.explanation_text import explanation_sections
from tonnage.views.idle import IdleReport, idle_csv

FORM_PARAMETER = "as"


def _card_hours_file(body: bytes) -> web.Response:
    return _csv_file("card-hours.csv", card_hours_csv(msgspec.json.decode(body, type=CardHours)))


def _idle_file(body: bytes) -> web.Response:
    return _csv_file("idle-holders.csv", idle_csv(msgspec.json.decode(body, type=IdleReport)))


def _csv_file(name: str, text: str) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(text=text, content_type="text/csv", headers=headers)


def _with_sections(body: bytes) -> web.Response:
    explanation = msgspec.json.decode(body, type=Explanation)
    return json_response({"explanation": explanation, "sections": explanation_sections(explanation)})


# By resource and form. Each raises `msgspec.DecodeError` for an answer that it cannot read.
RENDERINGS: dict[tuple[str, str], Callable[[bytes], web.Response]] = {
    ("usage", "csv"): _card_hours_file,
    ("idle", "csv"): _idle_file,
    ("explanations", "sections"): _with_sections,
}
