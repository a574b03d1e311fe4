"""Running Python cells as transactions. docs/runtime.md gives the behaviour, CONTRIBUTING.md the map."""
