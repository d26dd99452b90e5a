"""Claude Code: hooks that read a call's position from the transcript, and leave it for the proxy."""
