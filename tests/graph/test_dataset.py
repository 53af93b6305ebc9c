from tfwatchtime.graph.dataset import GraphDataset


def test_loops_are_dropped_and_duplicate_edges_add_up_only_when_weighted():
    edges = {"source": list("aaab"), "target": list("abbc")}
    labels = {"node": ["a", "z"], "label": ["x", "y"]}
    assert GraphDataset.from_tables(edges, labels, None, None).adjacency.data.tolist() == [1, 1]
    assert GraphDataset.from_tables({**edges, "weight": [9, 1, 2, 1]}, labels, None, None).adjacency.data.tolist() == [
        1.5,
        0.5,
    ]
