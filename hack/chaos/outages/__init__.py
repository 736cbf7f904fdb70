"""Named outages on one control plane, which hack/outages.py runs."""
