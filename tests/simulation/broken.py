"""How a run fails."""


class Broken(Exception):
    def __init__(self, promise, message):
        super().__init__(f"{promise}: {message}")
        self.promise = promise
