"""An event loop on a virtual clock, in which each process can be held still between any two steps."""

import asyncio
import heapq
from collections import deque
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from itertools import count


@dataclass(eq=False)
class Host:
    paused_until: float = 0
    lost: float = 0  # seconds that its own clock did not count
    context: Context = field(default_factory=Context)

    def __post_init__(self):
        self.context.run(HOST.set, self)


HOST = ContextVar("host")
OUTSIDE = Host()


class _Task(asyncio.Task):
    """Task groups keep their tasks in sets, whose order would otherwise follow memory addresses."""

    def __init__(self, coroutine, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class Loop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.steps = 0
        self.host = OUTSIDE
        self.errors = []
        self.tasks = set()
        self._ready = deque()
        self._timers = []
        self._numbers = count()

    def run(self, until, after_step=lambda: None):
        asyncio._set_running_loop(self)
        try:
            while not until():
                if self._step():
                    after_step()
        finally:
            asyncio._set_running_loop(None)

    def later(self, delay, callback, *args):
        """As the world does it: whatever becomes of the process that is running."""
        self._push(self.now + delay, asyncio.Handle(callback, args, self, OUTSIDE.context), OUTSIDE)

    def spawn(self, coroutine, host=OUTSIDE):
        return self.create_task(coroutine, context=host.context.copy())

    def _step(self):
        if self._ready:
            handle, host = self._ready.popleft()
            due = 0
        else:
            when, _, handle, host, lost = heapq.heappop(self._timers)
            if handle.cancelled():
                return False
            self.now = max(self.now, when)
            due = when + host.lost - lost if isinstance(handle, asyncio.TimerHandle) else 0
        if (due := max(due, host.paused_until)) > self.now + 1e-9:
            self._push(due, handle, host)
            return False
        if handle.cancelled():
            return False
        self.host = host
        self.steps += 1
        handle._run()
        return True

    def _push(self, when, handle, host):
        heapq.heappush(self._timers, (when, next(self._numbers), handle, host, host.lost))

    def time(self):
        return self.now - self.host.lost

    def call_soon(self, callback, *args, context=None):
        context = copy_context() if context is None else context
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append((handle, context.get(HOST, OUTSIDE)))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        # A timer must not fire a rounding error early, or its task would set it again for ever.
        self._push(when + self.host.lost + 1e-10, handle, self.host)
        return handle

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        task = _Task(coro, next(self._numbers), loop=self, name=name, context=context)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard, context=OUTSIDE.context)
        return task

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def _timer_handle_cancelled(self, handle):
        pass
