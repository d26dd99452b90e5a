"""Asking a model about two calls that the rules leave unsure. Values in, a finding out; no database."""
