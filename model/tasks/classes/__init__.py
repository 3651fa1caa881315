"""A classifier: from labels as users have them to examples, and then its head, calibration and metrics."""
