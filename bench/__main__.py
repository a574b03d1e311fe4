"""Run the benchmarks, or those that are named. Each prints Markdown tables for docs/benchmarks.md."""

import importlib
import sys

import measure

ALL = [
    *("cells", "growing", "growth", "startup", "effects", "release", "kills"),
    *("recall", "conversations", "bugs", "notes", "ingest", "mirror", "history"),
    *("boot", "window", "choff"),
    *("hook", "files", "status", "ablation", "claims", "seals", "viewer"),
    *("resuming", "router", "models", "cheap_first", "postgres", "fleet", "serving"),
]

if unknown := set(sys.argv[1:]) - {*ALL, "fit"}:
    sys.exit(f"There is no benchmark {unknown.pop()!r}. These exist: {', '.join(ALL)}.")
print(measure.machine())
for name in sys.argv[1:] or ALL:
    importlib.import_module(name).main()
print(f"\nTargets missed: {len(measure.misses)}")
