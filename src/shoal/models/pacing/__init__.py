"""When a call may be sent: rate limits, outages and pauses."""
