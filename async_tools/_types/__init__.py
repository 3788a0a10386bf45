"""What every layer shares: JSON, errors, limits, records, and the observer and lease seams."""
