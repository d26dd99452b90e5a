"""Model providers that object to a tool call which their model did not write."""

import re

# Gemini refuses a call in the current turn that it has not signed, unless the call has this in place of a signature.
UNSIGNED = "skip_thought_signature_validator"

# Kimi and DeepSeek want the reasoning that led to each call. Mistral's older models want an id of nine letters and
# digits, which cannot hold an effect's id.
_REFUSING = re.compile(r"kimi|moonshot|deepseek|(mis|mix|minis|magis|codes|devs|pix|vox)tral", re.IGNORECASE)


def takes_missed_calls(*names: object) -> bool:
    """Whether a model that goes by these names can be caught up. One that cannot gets notices, one call later."""
    return not any(isinstance(name, str) and _REFUSING.search(name) for name in names)
