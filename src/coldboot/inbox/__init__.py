"""What needs a person. It is worked out from the state of things, so an item goes only when its cause does.

`sources.py` and `jobs.py` find the items, and `inbox.py` orders and dismisses them.
"""
