"""The patterns that text in settings, parameters and annotations must match, each with a description."""

from msgspec import Meta

NAME = Meta(
    pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?\Z",
    description="made of lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
)
SERVICE_ACCOUNT = Meta(
    pattern=r"^[-a-z0-9]+/[-a-z0-9.]+\Z",
    description="namespace/name in lower case, such as tonnage/tonnage-agent",
)
NATS_URL = Meta(
    pattern=r"^(nats|tls)://\S+\Z", description="a URL that starts with nats:// or tls:// and has no spaces"
)
HTTP_URL = Meta(
    pattern=r"^(https?://\S+)?\Z", description="a URL that starts with http:// or https:// and has no spaces"
)
HTTPS_URL = Meta(pattern=r"^https://\S+\Z", description="a URL that starts with https:// and has no spaces")
HEADER_NAME = Meta(pattern=r"^[-A-Za-z0-9]+\Z", description="a header's name, of letters, digits and `-`")
FILE_NAME = Meta(pattern=r"^[^/\x00]+\Z", description="a file's name, without its folder")
DATA_KEY = Meta(
    pattern=r"^[-._a-zA-Z0-9]{1,253}\Z",
    description="a ConfigMap's key, of up to 253 letters, digits, `-`, `_` and `.`",
)
ANNOTATION_KEY = Meta(
    pattern=r"^(([-a-z0-9.]{1,253}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\Z",
    description="an annotation's key, such as example.com/cards, with up to 63 characters after the `/`",
)
# Annotation keys are made from it, and their names have at most 63 characters.
VENDOR_NAME = Meta(
    pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]{0,38}[A-Za-z0-9])?\Z",
    description="up to 40 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
)
VARIABLE = Meta(pattern=r"^[A-Za-z0-9_]*\Z", description="a variable's name, of letters, digits and `_`")
DEVICE_ID = Meta(pattern=r"^[-A-Za-z0-9_.]+\Z", description="made of letters, digits, `-`, `_` and `.`")
# An id is written into device lists, so it cannot hold their separators.
CARD_ID = Meta(
    pattern=r"^[^,:;\s\x00-\x1f]+\Z", description="an id without spaces, commas, colons or semicolons"
)

_PATTERNS = [value for value in globals().values() if isinstance(value, Meta)]


def describe_decode_error(error: Exception) -> str:
    """Return a msgspec error's message, with our description in place of a pattern, and cut if very long."""
    text = str(error)
    for meta in _PATTERNS:
        text = text.replace(f"Expected `str` matching regex {meta.pattern!r}", f"must be {meta.description}")
    return text if len(text) <= 1000 else f"{text[:200]}...{text[-200:]}"
