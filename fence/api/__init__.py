"""The HTTP API. It parses, authenticates and presents; the rules live below it."""
