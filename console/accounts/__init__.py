"""Signing in and up, on top of django-allauth."""
