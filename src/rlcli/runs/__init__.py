"""The run folder: settings, logs and checkpoints. `docs/run-folder.md` describes its format."""
