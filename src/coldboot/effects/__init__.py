"""Actions on the outside world that must not be repeated blindly."""
