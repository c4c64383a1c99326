"""Drawing scenarios with Hypothesis."""
