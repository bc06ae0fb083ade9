"""The console's map of the fleet: every node under its switch, with each slice to scale.

This is the answer of the view's `fleet`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest
from typing import Annotated, Literal

from msgspec import Meta, Struct

from tonnage.model.message import Message
from tonnage.model.steps import Steps
from tonnage.views.audience import OPERATOR, Audience
from tonnage.views.card_picture import LETTERS, WHOLE, as_others, card_picture
from tonnage.views.card_state import CardState
from tonnage.views.search import Matches, gang_name, search
from tonnage.views.survey import Survey, SurveyedNode, batches, is_shown
from tonnage.views.switches import MAX_DETAILED, NodeGroup

_MATCHES_NAMED = 6
_GANGS_NAMED = 3
_SIZES = re.compile(r"\d+")


class FleetQuery(Struct, frozen=True):
    """Which nodes to draw. An empty field leaves none out."""

    model: Annotated[str, Meta(max_length=253)] = ""
    group: Annotated[str, Meta(max_length=1024)] = ""  # the `id` of a group in an earlier answer
    # In a large fleet, these two leave out the other nodes if few match, so that those are drawn in detail.
    find: Annotated[str, Meta(max_length=320)] = ""
    show: Literal["", "granted", "idle", "starting", "other", "stranded", "closed", "free"] = ""


class MapNode(Struct, frozen=True, gc=False, array_like=True):
    """One node. It is sent as an array, because the fields' names would double the answer."""

    name: str
    model: int  # of its first card, as a position in `FleetMap.models`
    state: CardState  # of its first card that is not `ok`, if it has one
    cards: str  # each card's picture, with commas between
    is_named: bool  # its own name matches the search
    names: list[str]  # only in a detailed map: NAMESPACE/GANG or NAMESPACE/POD, for each slice not `other`


class MapGroup(Struct, frozen=True):
    """The nodes under one switch."""

    id: str
    path: tuple[str, ...]
    nodes: list[MapNode]


class Named(Struct, frozen=True):
    """A name that can be searched for, and how many pods it finds."""

    name: str
    pods: int


class Found(Struct, frozen=True):
    """What a search has found in the whole fleet."""

    pods: int
    nodes: int
    switches: int
    matches: list[Named]  # the largest few


class FleetMap(Message, frozen=True):
    """The answer to a `FleetQuery`."""

    node_count: int  # in the whole fleet
    models: list[str]
    detailed: bool
    groups: list[MapGroup]
    gangs: list[Named]  # the largest few
    found: Found | None


def fleet_map(
    survey: Survey, groups: Sequence[NodeGroup], audience: Audience, query: FleetQuery
) -> Steps[FleetMap]:
    """Return the map of the surveyed nodes, which `groups` arranges."""
    matches = (yield from search(survey, audience, query.find)) if query.find else Matches()
    in_group = {name for group in groups if query.group in ("", group.id) for name in group.nodes}
    models, gangs, pictures = set[str](), list[str](), dict[str, str]()
    for nodes in batches(list(survey.items())):
        for name, node in nodes:
            models |= node.models
            gangs += [gang_name(each) for each in node.shown_claims(audience) if each.gang]
            if name in in_group and (not query.model or query.model in node.models):
                pictures[name] = _pictures(node, audience, matches)
        yield
    pictures = yield from _narrowed(pictures, query, matches)
    positions = {model: position for position, model in enumerate(sorted(models))}
    detailed, drawn = len(pictures) <= MAX_DETAILED, []
    for group in groups:
        members = [
            _map_node(survey[name], positions, pictures[name], matches, audience if detailed else None)
            for name in group.nodes
            if name in pictures
        ]
        if members:
            drawn.append(MapGroup(group.id, group.path, members))
            yield
    found = _found(matches, groups) if query.find else None
    return FleetMap(
        len(survey), list(positions), detailed, drawn, _largest(Counter(gangs), _GANGS_NAMED), found
    )


def _pictures(node: SurveyedNode, audience: Audience, matches: Matches) -> str:
    """Return the pictures of a node's cards. Most nodes look the same to most viewers, so those are kept."""
    if node.account.name not in matches.holders:
        if "pictures" not in node.kept:
            node.kept["pictures"] = ",".join([card_picture(card, OPERATOR) for card in node.cards])
        if audience == OPERATOR:
            return node.kept["pictures"]
        if not node.shown_claims(audience):
            return as_others(node.kept["pictures"])
    return ",".join([card_picture(card, audience, matches.pods) for card in node.cards])


def _narrowed(pictures: dict[str, str], query: FleetQuery, matches: Matches) -> Steps[dict[str, str]]:
    """Return only the nodes that match, if all are too many to draw in detail and those are not."""
    if len(pictures) <= MAX_DETAILED or not (query.find or query.show):
        return pictures
    matching = {}
    for nodes in batches(list(pictures.items())):
        for name, cards in nodes:
            is_found = not query.find or name in matches.holders or name in matches.nodes
            if is_found and (not query.show or _has_part(cards, query.show)):
                matching[name] = cards
        if len(matching) > MAX_DETAILED:
            return pictures
        yield
    return matching or pictures


def _has_part(cards: str, kind: str) -> bool:
    if kind != "free":
        return LETTERS[kind] in cards.lower()
    return sum(map(int, _SIZES.findall(cards))) < WHOLE * (cards.count(",") + 1)


def _map_node(
    node: SurveyedNode, models: dict[str, int], cards: str, matches: Matches, names_for: Audience | None
) -> MapNode:
    name, states = node.account.name, [each.state for each in node.judged if each.state != "ok"]
    names = []
    if names_for is not None:
        claims = (each.claim for card in node.cards for each in card.slices)
        names = [f"{each.namespace}/{each.gang or each.name}" for each in claims if is_shown(each, names_for)]
    model = models[node.judged[0].model]
    return MapNode(name, model, states[0] if states else "ok", cards, name in matches.nodes, names)


def _found(matches: Matches, groups: Sequence[NodeGroup]) -> Found:
    nodes = matches.holders | matches.nodes
    switches = {group.path for group in groups if group.path and not nodes.isdisjoint(group.nodes)}
    return Found(len(matches.pods), len(nodes), len(switches), _largest(matches.names, _MATCHES_NAMED))


def _largest(pods: Counter[str], count: int) -> list[Named]:
    return [Named(*each) for each in nsmallest(count, pods.items(), key=lambda each: (-each[1], each[0]))]
