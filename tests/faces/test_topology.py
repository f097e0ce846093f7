import numpy as np

from facevouch.faces.topology import EDGES, MESH_INDICES, MIRROR, compute_hop_counts


def test_hop_counts_match_powers_of_adjacency_matrix():
    adjacency = np.eye(68, dtype=bool)
    adjacency[tuple(np.transpose(EDGES))] = True
    adjacency |= adjacency.T

    for hop_count in range(68):
        is_reachable = np.linalg.matrix_power(adjacency, hop_count)
        np.testing.assert_array_equal(compute_hop_counts() <= hop_count, is_reachable)
    assert is_reachable.all()


def test_graph_is_symmetric_under_mirroring():
    np.testing.assert_array_equal(MIRROR[MIRROR], np.arange(68))
    np.testing.assert_array_equal(compute_hop_counts()[MIRROR][:, MIRROR], compute_hop_counts())
    assert len(set(MESH_INDICES)) == 68
