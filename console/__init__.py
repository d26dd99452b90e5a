"""The web console: pages, forms and sockets. Every rule that it applies lives in `fence.actions`."""
