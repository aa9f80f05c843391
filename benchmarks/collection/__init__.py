"""The benchmarks of `popout search`. docs/collection.md has their commands and results."""
