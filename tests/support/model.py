"""The real embedding model, downloaded once into the virtual environment."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from coldboot.memory.notes import embeddings
from support.programs import only_in_system_tests

FOLDER = Path(sys.prefix) / "models"


@contextmanager
def switched(on):
    with patch.dict(os.environ, COLDBOOT_SEMANTIC=str(FOLDER) if on else "off"):
        if on:
            only_in_system_tests("the embedding model")
            FOLDER.mkdir(exist_ok=True)
            with open(FOLDER / "lock", "w") as lock:  # tests run side by side
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
                if not embeddings.installed_model():
                    embeddings.download_model()
        yield
