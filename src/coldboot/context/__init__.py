"""What a run is told when it starts, and what it leaves for the next."""
