"""Times and lengths of time, in words."""

import time


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def moment(epoch_seconds: float) -> str:
    """A time in the local zone, rounded up so that whoever comes back then is not early."""
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(epoch_seconds + 59))
