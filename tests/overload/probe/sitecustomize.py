"""On PYTHONPATH, this has a process describe itself at SIGUSR1, in $OVERLOAD_CENSUS/<pid>.json."""

import os
import signal


def _census(*_):
    import asyncio
    import gc
    import json
    import sys
    from collections import Counter, deque
    from pathlib import Path
    from weakref import WeakValueDictionary

    gc.collect()
    sizes, limits = Counter(), {}
    for owner in gc.get_objects():
        kind = type(owner)
        if str(kind.__module__).startswith(("tonnage", "nats.aio.client", "aiolimiter")):
            for name, value in getattr(owner, "__dict__", {}).items():
                key = f"{kind.__name__}.{name}"
                if isinstance(value, asyncio.Queue):
                    sizes[key] += value.qsize()
                elif isinstance(value, dict | set | list | deque | WeakValueDictionary):
                    sizes[key] += len(value)
                    if limit := getattr(value, "_limit", None) or getattr(value, "maxlen", None):
                        limits[key] = limit
    found = {
        "resident": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"),
        "blocks": sys.getallocatedblocks(),
        "tasks": len(asyncio.all_tasks()),
        "sizes": sizes,
        "limits": limits,
    }
    draft = Path(os.environ["OVERLOAD_CENSUS"], f"{os.getpid()}.new")
    draft.write_text(json.dumps(found))
    draft.replace(draft.with_suffix(".json"))


signal.signal(signal.SIGUSR1, _census)
