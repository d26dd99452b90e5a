"""What is learnt from an agent's traffic: its habits, its tools' fields, and rules that look mistaken."""
