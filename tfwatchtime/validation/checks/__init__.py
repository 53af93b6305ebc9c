"""The gate's checks. A check is a function that returns a list of `CheckResult`s."""
