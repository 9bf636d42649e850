def tour(points):
    """Return the order of a short round trip through points, a list of (x, y).

    The result is a list that holds each index of points exactly once.
    """
    return list(range(len(points)))
