from tfwatchtime.candidates import Clicks


def build_clicks(histories, **columns):
    """Returns the clicks of users 0, 1, ..., where each of `histories` is one user's items in order."""
    rows = [(user, item, order) for user, items in enumerate(histories) for order, item in enumerate(items)]
    return Clicks.of(*zip(*rows, strict=True), **columns)
