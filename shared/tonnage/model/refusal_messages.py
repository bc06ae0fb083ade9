"""Puts refusals into the words that users read in a pod's status and in Events.

kube-scheduler sets three rules for a node's message:

- It writes a count of nodes before the message, and commas between messages. So a message starts with a
  reason code, never with a number, and has commas only inside its one pair of brackets.
- It prints each distinct message once. So nodes that were refused alike share one message.
- It uses the text as a format string. So a message has no percent sign.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from tonnage.model.devices import Ask
from tonnage.model.queue import CARD, cards_text, in_cards
from tonnage.model.quota import Bound, QueueLimit, Shortfall
from tonnage.model.reasons import Reason
from tonnage.model.refusal import GangFitsPartly, GangOverQuota, GangRefusal, MemberFitsNowhere, Refusal

_QUOTAS_NAMED = 3


def summarize(refusal: Refusal) -> str:
    """Return a refusal's reasons without its details, such as `CardInsufficientMemory on 3 of 4 cards`."""
    return " and ".join(_describe_reason(reason, count, refusal.cards) for reason, count in refusal.counts)


def describe(alike: Sequence[Refusal]) -> str:
    """Return one message, with details, for refusals that have the same reasons and the same ask."""
    first = alike[0]
    if first.ask is None:
        return summarize(first)
    details = [_describe_ask(first.ask)]
    if free_loads := [refusal.free for refusal in alike if refusal.free is not None]:
        free = reduce(or_, free_loads)
        details.append(f"most free on a card: {free.memory} MiB, {free.cores} cores, {free.slots} slots")
    if shortfalls := [refusal.shortfall for refusal in alike if refusal.shortfall is not None]:
        smallest = min(shortfalls, key=lambda shortfall: (shortfall.headroom.resource, shortfall.asked))
        details.append(describe_shortfall(smallest))
    return f"{summarize(first)} ({'; '.join(details)})"


def describe_nodes(refusals: Mapping[str, Refusal]) -> dict[str, str]:
    """Return a message for each node. Nodes refused alike share one, so a thousand full nodes make a line."""
    groups: defaultdict[tuple[str, Ask | None], list[Refusal]] = defaultdict(list)
    for refusal in set(refusals.values()):
        groups[summarize(refusal), refusal.ask].append(refusal)
    messages: dict[Refusal, str] = {}
    for alike in groups.values():
        messages |= dict.fromkeys(alike, describe(alike))
    return {node: messages[refusal] for node, refusal in refusals.items()}


def describe_shortfall(shortfall: Shortfall, who_needs: str = "the pod needs") -> str:
    """Return what is needed and what the quota has, in a sentence that starts with `who_needs`."""
    headroom = shortfall.headroom
    if isinstance(headroom.limit, QueueLimit):
        return _describe_queue_limit(shortfall, headroom.limit, who_needs)
    supply = describe_quota(headroom.limit.source, headroom.free, headroom.limit.amount)
    return f"{who_needs} {shortfall.asked} of {headroom.resource}, but {supply}"


def _describe_queue_limit(shortfall: Shortfall, limit: QueueLimit, who_needs: str) -> str:
    free, queue, amount = shortfall.headroom.free, f"queue {limit.source}", in_cards(limit.amount)
    left = f"only {in_cards(free)}" if free >= CARD // 200 else "none"
    supply = {
        Bound.LIMIT: f"{queue} has {left} of its limit of {amount} left",
        Bound.RESERVED: f"{left} can be had, since other queues have reserved the rest",
        Bound.GUARANTEE: f"it may not be evicted, and {queue} has {left} of its guarantee of {amount} left",
        Bound.SHARE: f"{queue} has {left} of its share of {amount} left",
        Bound.POD: f"{queue} allows a pod only {amount}",
        Bound.LABEL: f"its label names {queue}, which is no leaf that lists its namespace",
    }
    model = f" of {limit.model}" if limit.model else ""
    return f"{who_needs} {cards_text(shortfall.asked)}{model}, but {supply[limit.bound]}"


def describe_quota(name: str, free: int, limit: int) -> str:
    """Return how little a quota has to give, such as `quota gpu has only 800 of its 2400 left`."""
    if limit == 0:
        return f"quota {name} allows none"
    if free >= limit:
        return f"quota {name} allows only {limit} in total"
    return f"quota {name} has {f'only {free}' if free > 0 else 'none'} of its {limit} left"


def describe_gang_refusal(refusal: GangRefusal) -> str:
    """Return why a gang has no room, as the rest of a sentence that starts with the gang's name."""
    match refusal:
        case GangOverQuota(shortfall):
            return describe_shortfall(shortfall, "needs")
        case MemberFitsNowhere(member, no_node_accepted=True):
            return f"has no node for member {member}: its selectors, tolerations or volumes allow none"
        case MemberFitsNowhere(member, commonest):
            why = summarize(commonest) if commonest else "too little CPU or memory"
            return f"has no node for member {member}: {why}"
        case GangFitsPartly(placed, members, required, label_missing, quotas, rules):
            message = f"has room for {placed} of {members} members"
            if required:
                message += f" within one value of {required}"
            if label_missing:
                return f"{message}, since no node with room has that label"
            if rules:
                message += f", given their {' and '.join(rules)}"
            return f"{message}, under quota {' and '.join(quotas[:_QUOTAS_NAMED])}" if quotas else message


def _describe_reason(reason: Reason, count: int, cards: int) -> str:
    if not count:
        return reason.value
    if reason is Reason.PARTIAL:
        # This one counts the slices that did fit, of which one card may give several.
        return f"{reason} with only {count} found"
    return f"{reason} on {count} of {_cards(cards)}"


def _describe_ask(ask: Ask) -> str:
    request = f"container {ask.name} asked for {_cards(ask.count)}"
    if ask.slices:
        share = f"{ask.slices} of its slices"
    elif ask.memory and not ask.percent:
        share = f"{ask.memory} of memory and {ask.cores} cores"  # in a unit that depends on the card
    elif ask.memory or ask.percent:
        memory = f"{ask.memory} MiB" if ask.memory else f"{ask.percent} percent of its memory"
        share = f"{memory} and {ask.cores} cores"
    elif ask.cores:
        share = f"{ask.cores} cores"
    else:
        return request
    return f"{request}{'' if ask.count == 1 else ', each'} with {share}"


def _cards(count: int) -> str:
    return "1 card" if count == 1 else f"{count} cards"
