"""`coldboot ui`: the workspace as pages for people. It reads what was stored at commit time, and loads no value.

`server.py` listens and checks who is asking, and `app.py` has the routes. Each page is a template, and a function of
the same name that reads what the template shows. `actions.py` has what a person can do, and `checker.py` verifies
the store meanwhile.

No page may cost more as the journal grows. Lists are paged by entry number, and what no index serves is searched for
in one stretch of the journal at a time.
"""
