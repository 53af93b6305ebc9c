"""The gate: the checks that a version must pass before it is published."""
