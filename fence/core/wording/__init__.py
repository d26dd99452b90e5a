"""What a verdict says to its caller."""
