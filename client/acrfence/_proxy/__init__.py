"""The MCP proxy.

A front (`stdio`, or `listen` with `sessions` or `passage`) reads the client's messages and hands them to a `Relay`,
which sends them over a `Link` (`process` or `remote`). Only `tools/call` goes through the `Gate`.
"""
