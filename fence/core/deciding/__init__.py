"""The parts of `fence.core.decide`, one question each."""
