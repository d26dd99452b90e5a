"""Wiring only: settings, the servers, the command line and the local launcher."""
