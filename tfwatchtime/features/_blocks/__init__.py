"""The blocks that compute an encoder's output. Each produces named features of the user, the item, or both."""
