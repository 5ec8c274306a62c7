import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import acshift_mm
from tests.layers.test_forms import ALL, assert_same, gated, randomized, subsets

geometric = pytest.importorskip("torch_geometric")


def random_graph(nodes):
    links = (torch.rand(nodes, nodes) < 0.4).triu(1)
    x = torch.randn(nodes, 3, dtype=torch.double, requires_grad=True)
    return geometric.data.Data(x, (links | links.T).nonzero().T)


@given(st.integers(1, 7), subsets, st.sampled_from([ALL, ALL[2:], ()]))
def test_values_and_gradients_equal_the_loop(nodes, branches, learned):
    layer, graph = randomized(acshift_mm.ACNetConv(3, 4, branches, learned)), random_graph(nodes)
    x, edges, rows = graph.x, graph.edge_index.T.tolist(), []
    near = [[i, *(j for j, k in edges if k == i)] for i in range(nodes)]

    def constant(kind, *numbers):
        return layer.encoding(kind, *torch.tensor(numbers)[:, None])[0]

    for i in range(nodes):
        local = (constant(0, i, j) * x[j] / (len(near[i]) * len(near[j])) ** 0.5 for j in near[i])
        far = (constant(2, i) * constant(1, j) * x[j] / nodes for j in range(nodes))
        sums = {"self": x[i], "local": sum(local), "global": sum(far)}
        rows.append(gated(layer, {b: sums[b] @ layer.map(b) for b in branches}))
    assert_same(layer, x, layer(x, graph.edge_index), torch.stack(rows))


@given(st.lists(st.integers(1, 6), min_size=2, max_size=4))
def test_a_batch_equals_its_graphs_alone(sizes):
    layer, graphs = randomized(acshift_mm.ACNetConv(3, 4)), list(map(random_graph, sizes))
    batch = geometric.data.Batch.from_data_list(graphs)
    expected = torch.cat([layer(graph.x, graph.edge_index) for graph in graphs])
    torch.testing.assert_close(layer(batch.x, batch.edge_index, batch.batch), expected)


def test_its_local_branch_alone_is_a_gcn():
    layer, graph = acshift_mm.ACNetConv(3, 4, ("local",), (), spread=0).double(), random_graph(9)
    gcn = geometric.nn.GCNConv(3, 4, bias=False).double()
    gcn.lin.weight.data = layer.map("local").T
    expected = gcn(graph.x, graph.edge_index)
    torch.testing.assert_close(layer(graph.x.to_sparse(), graph.edge_index), expected)


def test_encodings_are_gaussian_and_follow_the_checkpoint():
    first, second = (acshift_mm.ACNetConv(1, 1, spread=1.0) for _ in range(2))
    pairs = torch.cartesian_prod(torch.arange(200), torch.arange(200)).T
    values = first.encoding(0, *pairs)
    assert [values.mean(), values.std()] == pytest.approx([1, 1], abs=0.03)
    assert (values - 1).abs().lt(1).float().mean() == pytest.approx(0.683, abs=0.01)
    assert not second.encoding(0, *pairs).equal(values)
    second.load_state_dict(first.state_dict())
    assert second.encoding(0, *pairs).equal(values)
