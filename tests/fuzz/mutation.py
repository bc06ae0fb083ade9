"""Changes a valid input a token at a time, which gets further into a parser than noise does."""

import re

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*+"|[-\w./]+|.', re.DOTALL)
NUMBERS = [
    *b"0 1 -1 2 3 64 65 100 101 257 1.5 1e3 1e400 NaN nan -Infinity 999999 1000000 999999999 0x1f".split(),
    *(b"%d" % (2**bits - less) for bits in (31, 63, 64) for less in (0, 1)),
    b"9" * 400,
    b"9" * 4300,
    b"9" * 5000,
]
JUNK = [
    *NUMBERS,
    *(bytes([char]) for char in b"[]{}\"',:;=.-+&*!%|?#$/\\\n\r\t \x00\x1b\x1c\xff"),
    *b'null true false [] {} [null] "" {"a":1} 16Gi .. %s \\ud800 \\u0000 \\n \xed\xa0\x80'.split(),
    *(text.encode() for text in ("\u00b2", "\u0663", "\u2028", "\u0130", "\U0001f600", "x" * 300)),
    b"",
    *(b"[" * depth + b"]" * depth for depth in (20, 600, 3000)),
]


def tokens(data):
    return _TOKEN.findall(data)


def mutated(data, words, random):
    parts = tokens(data) or [b""]
    values = [at for at, part in enumerate(parts) if len(part) > 1 or part.isalnum()] or [0]
    for _ in range(random.choice((1, 1, 1, 2, 2, 4))):
        word = random.choice(random.choice((JUNK, words or JUNK, parts)))
        at, anywhere = random.choice(values), random.randrange(len(parts))
        match random.randrange(8):
            case 0:
                parts[anywhere] += word
            case 1:
                parts[anywhere] = b""
            case 2:
                parts[anywhere] += b"".join(parts[anywhere : anywhere + random.randrange(40)])
            case 3:
                parts[at] = word
            case 4:
                cut = random.randrange(len(parts[at]) + 1)
                parts[at] = parts[at][:cut] + word + parts[at][cut:]
            case _:
                parts[at] = _of_its_kind(parts[at], word, random)
    return b"".join(parts)


def _of_its_kind(old, word, random):
    if old.isdigit():
        return random.choice(NUMBERS)
    return b'"%s"' % word.strip(b'"') if old.startswith(b'"') else word


def stretched(data, size, random):
    """With one character, token or short run of tokens repeated to fill `size` bytes."""
    parts = tokens(data)
    at = random.randrange(len(parts))
    before, after = b"".join(parts[:at]), b"".join(parts[at:])
    piece = b"".join(parts[at : at + random.choice((1, 1, 2, 3, 4, 8, 16))])
    if random.random() < 0.4:
        before, after = before + after[:1], after[1:]
        piece = random.choice((after[:1] or b" ", random.choice(JUNK) or b" "))
    return before + piece * ((size - len(data)) // len(piece)) + after


def shrunk(data, still_fails):
    parts = tokens(data)
    step = len(parts)
    while step := step // 2:
        for at in reversed(range(0, len(parts), step)[:256]):
            if still_fails(b"".join(fewer := parts[:at] + parts[at + step :])):
                parts = fewer
    return b"".join(parts)
