"""The fence: conditions on each append to the journal, which fail once another writer has appended."""


class Fenced(Exception):
    """The writer can no longer prove that it is the only one, and must start again."""


def expect_last_in_stream(sequence: int) -> dict[str, str]:
    """Return the header that makes NATS refuse an append unless the stream still ends at `sequence`."""
    return {"Nats-Expected-Last-Sequence": str(sequence)}


def expect_last_on_subject(sequence: int) -> dict[str, str]:
    """Return the header that makes NATS refuse an append unless this term wrote the message at `sequence`.

    A wiped stream can grow back to the same sequence, but not on this term's subject. Expecting the last
    message's id instead would break any server that has had to catch up, as such a server lacks that id.
    """
    return {"Nats-Expected-Last-Subject-Sequence": str(sequence)}
