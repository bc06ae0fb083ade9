"""The messages that filter gives for nodes, and the labels under which they are counted."""

from tests.builders import card, demand, gpu, inventory, pod
from tests.unit.scheduler.parts import Scheduler, member, single
from tonnage.accounts.changes import NodeChange
from tonnage_scheduler.refusal_messages import PackedMessages, reason_labels, refusals


async def test_refusals_are_counted_under_a_fixed_set_of_names():
    scheduler = Scheduler()
    cards = inventory(card("GPU-a", health=False), card("GPU-b"))
    scheduler.replica.accounts.apply(NodeChange("n1", cards))

    async def labels(made):
        return reason_labels((await scheduler.filter(made)).refused)

    assert await labels(single("huge", 20_000)) == {"CardNotHealth", "CardInsufficientMemory"}
    assert await labels(member("a", 0)) == {"GangWaiting"}
    assert await labels(single("invalid", "16Gi")) == {"InvalidRequest"}
    scheduler.names = ["unknown"]
    assert await labels(single("small")) == {"node unregistered"}


async def test_a_node_that_fits_was_passed_over_for_its_lock_or_else_for_earlier_work():
    planner = Scheduler().replica.planner

    def labels(stuck):
        return reason_labels(refusals(planner, pod(gpu(1)), demand(gpu(1)), ["n1"], stuck))

    assert (labels({"n1"}), labels(set())) == ({"NodeLocked"}, {"Queued"})


async def test_the_public_text_does_not_say_what_is_free():
    message = (await Scheduler().filter(single("huge", 20_000))).refused["n1"]

    assert "16000" in message.text
    assert message.public_text == "CardInsufficientMemory on 1 of 1 card"


async def test_packed_messages_come_back_unchanged():
    scheduler = Scheduler(nodes=2)
    scheduler.names.append("unknown")
    messages = (await scheduler.filter(single("huge", 20_000))).refused

    assert PackedMessages(frozenset(messages), messages).by_node() == messages
