"""A card's parts as a short string, so that the map of 40,000 cards can be sent whole.

Each part is a letter and its size in thousandths of the card, as in `g250i125s625`. What is left is free. A
capital marks a slice that was searched for. A closed card always ends in `x`, even if that has no size.
"""

from collections.abc import Container

from tonnage.views.audience import Audience
from tonnage.views.survey import SurveyedCard, is_shown

WHOLE = 1000
LETTERS = {"granted": "g", "idle": "i", "starting": "h", "other": "o", "stranded": "s", "closed": "x"}

_AS_OTHERS = str.maketrans("gih", "ooo")


def card_picture(card: SurveyedCard, audience: Audience, found: Container[str] = ()) -> str:
    """Return the card as the audience sees it. `found` holds the UIDs of the pods that were searched for."""
    # An overbooked card is drawn to the scale of what is held of it.
    scale = WHOLE / max(sum([each.share for each in card.slices]), 1)
    picture, held, edge = "", 0.0, 0
    for each in card.slices:
        # Rounding the edges, and not the sizes, leaves no sliver over on a card that is full.
        held += each.share
        size = round(held * scale) - edge
        letter = LETTERS[each.kind if is_shown(each.claim, audience) else "other"]
        picture += f"{letter.upper() if each.claim.uid in found else letter}{size}"
        edge += size
    if card.rest == "closed" or (card.rest == "stranded" and edge < WHOLE):
        picture += f"{LETTERS[card.rest]}{WHOLE - edge}"
    return picture


def as_others(pictures: str) -> str:
    """Return pictures as they are to an audience that is shown none of their pods."""
    return pictures.translate(_AS_OTHERS)
