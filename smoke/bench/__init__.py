"""The benchmark of a running gateway. docs/performance.md has its figures and method."""
