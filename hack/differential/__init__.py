"""Scenarios played through Kueue's pod integration and through Tollgate, for hack/parity.py."""
