"""The parts of the fault suite, which hack/faults.py and hack/outages.py run."""
