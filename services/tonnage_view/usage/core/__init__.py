"""The recorder's arithmetic and its stored format, with no I/O and no clock.

Times are whole milliseconds. A *local* time is on this process's monotonic clock, and measures every
duration. A *server* time is the API server's Unix time. It only names the day, and tells one replica how far
another has counted. `offset` is a server time less the local time of the same moment.
"""
