"""Long runs, and the generated logs and local servers that they share with the tests."""
