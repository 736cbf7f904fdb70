"""The parts of the fault suite, which hack/faults.py runs."""
