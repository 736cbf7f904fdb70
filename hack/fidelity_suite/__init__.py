"""The scenarios of hack/fidelity.py, and how they are stepped through Kueue."""
