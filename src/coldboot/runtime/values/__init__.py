"""Turning live objects into chunks and back, with their identity and sharing intact."""
