"""Observers: the delivery of events, and logs."""
