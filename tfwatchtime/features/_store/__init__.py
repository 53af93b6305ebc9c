"""The collaborators of `FeatureStore`. Each holds only the state that its job needs."""
