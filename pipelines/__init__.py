"""One script for each stage of dvc.yaml. Run them with `dvc repro`."""
