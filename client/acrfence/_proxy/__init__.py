"""The MCP proxy. `command` starts it, and a client's message passes through these modules in turn:

1. The client's side: `stdio`, or `listen` with `http_to_stdio` or `http_to_http`, by the server's transport.
2. `router` gives each `tools/call` to `guard`, and everything else straight to the server.
3. `guard` finds the tool in `catalog`, asks the fence (`calls`), reports (`permits`, `tasks`, `outcomes`,
   `error_text`) and writes `results`. For Claude Code, `rewinds` adds a note.
4. The server's side, an `upstream`: `upstream_stdio` with its `child` process, or `upstream_http`.

An *answer* comes from the fence. A *reply* is the JSON-RPC response to a request.
"""
