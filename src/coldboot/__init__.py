"""Durable, auditable state for agents that forget."""
