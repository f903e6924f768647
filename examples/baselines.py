"""The methods that the GCN paper compares with, and DGL's GAT, beside our GCN and GCNII.

    python examples/baselines.py [DATASET]

These are short versions built on DGL and scikit-learn, one seed each. Any setting with a choice is
chosen on the validation nodes. Each method returns its candidates' predictions for all nodes.
"""

import argparse

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from tqdm import tqdm, trange

import dgl_deepgcn as dg
from dgl_deepgcn.third_party import dgl


def label_propagation(data, links, epochs):
    """Zhu et al. (2003): labels flow along the edges, and the known ones are held fixed."""
    known = torch.zeros(len(data.labels), dtype=torch.bool).index_fill(0, data.train, True)
    hidden = torch.where(known, data.labels, 0)
    for hops in (10, 50):
        spread = dgl.nn.LabelPropagation(hops, alpha=1.0, norm_type="row", reset=True)
        yield spread(data.graph, hidden, known).argmax(1)


def manifold_regularisation(data, links, epochs):
    """Belkin et al. (2006): kernel least squares with a penalty on the differences across edges."""
    kernel = rbf_kernel(normalize(data.feat.numpy()), gamma=0.5).astype(np.float64)
    targets = np.zeros((len(kernel), data.num_classes))
    targets[data.train, data.labels[data.train]] = 1
    labelled, laplacian = sp.diags(targets.sum(1)), sp.csgraph.laplacian(links, normed=True)
    for smoothness in (0.01, 0.1, 1):
        system = (labelled + smoothness * laplacian) @ kernel + 0.03 * np.eye(len(kernel))
        yield (kernel @ np.linalg.solve(system, targets)).argmax(1)


def semi_supervised_embedding(data, links, epochs):
    """Weston et al. (2012): a perceptron that draws neighbours together and others apart."""
    feat, (src, dst) = F.normalize(data.feat), data.graph.edges()
    embed, classify = torch.nn.Linear(data.num_features, 64), torch.nn.Linear(64, data.num_classes)
    optimizer = torch.optim.Adam(
        [*embed.parameters(), *classify.parameters()], lr=0.01, weight_decay=5e-4
    )
    for _ in range(epochs):
        h = embed(feat).tanh()
        near, far = (
            F.pairwise_distance(h[src], h[other])
            for other in (dst, torch.randint(len(h), dst.shape))
        )
        loss = F.cross_entropy(classify(h[data.train]), data.labels[data.train])
        optimizer.zero_grad()
        (loss + near.square().mean() + (1 - far).relu().square().mean()).backward()
        optimizer.step()
        yield classify(h).argmax(1)


def deepwalk(data, links, epochs):
    """Perozzi et al. (2014): skip-gram on random walks, then logistic regression. No features."""
    model = dgl.nn.DeepWalk(data.graph.add_self_loop(), emb_dim=64, walk_length=20, window_size=5)
    optimizer = torch.optim.SparseAdam(model.parameters(), lr=0.02)
    for _ in trange(epochs, desc="walks", leave=False):
        optimizer.zero_grad()
        model(model.sample(torch.randint(len(data.labels), (128,)))).backward()
        optimizer.step()
    embedding = normalize(model.node_embed.weight.detach().numpy())
    for strength in (1, 10, 100):
        yield regression(embedding, data, strength).predict(embedding)


def iterative_classification(data, links, epochs):
    """Lu and Getoor (2003): classify from features and the neighbours' classes, repeatedly."""
    feat = normalize(data.feat.numpy())
    predicted = regression(feat, data, 10).predict(feat)
    for _ in range(10):
        predicted[data.train] = data.labels[data.train]
        inputs = np.hstack([feat, normalize(links @ np.eye(data.num_classes)[predicted], "l1")])
        predicted = regression(inputs, data, 10).predict(inputs)
        yield predicted.copy()


class GAT(torch.nn.Module):
    """Veličković et al. (2018), from DGL's layer."""

    def __init__(self, in_feats, classes):
        super().__init__()
        self.first = dgl.nn.GATConv(in_feats, 8, 8, feat_drop=0.6, attn_drop=0.6, activation=F.elu)
        self.second = dgl.nn.GATConv(64, classes, 1, feat_drop=0.6, attn_drop=0.6)

    def forward(self, graph, feat):
        graph = graph.remove_self_loop().add_self_loop()
        return self.second(graph, self.first(graph, feat).flatten(1)).squeeze(1)


def gat(data, links, epochs):
    yield dg.fit(
        GAT(data.num_features, data.num_classes), data, epochs=epochs, lr=0.005
    ).logits.argmax(1)


def gcn(data, links, epochs):
    model = dg.models.GCN(data.num_features, 16, data.num_classes)
    yield dg.fit(model, data, epochs=epochs, patience=10, conv_weight_decay=0).logits.argmax(1)


def gcnii(data, links, epochs):
    model = dg.models.GCNII(data.num_features, 64, data.num_classes, 64)
    yield dg.fit(model, data, epochs=5 * epochs, conv_weight_decay=0.01).logits.argmax(1)


def regression(inputs, data, strength):
    return LogisticRegression(C=strength, max_iter=1000).fit(
        inputs[data.train], data.labels[data.train]
    )


METHODS = [
    label_propagation,
    manifold_regularisation,
    semi_supervised_embedding,
    deepwalk,
    iterative_classification,
]
METHODS += [gat, gcn, gcnii]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", nargs="?", default="cora")
    parser.add_argument("--epochs", type=int, default=300)
    args = parser.parse_args()
    data = dg.load(args.dataset)
    links = data.graph.adj_external(scipy_fmt="csr").astype(np.float64)
    print(f"{'Method':<28}{'Validation %':>13}{'Test %':>9}")
    for method in tqdm(METHODS, desc="methods", leave=False):
        dg.seed_everything(0)
        candidates = (
            torch.as_tensor(predicted) == data.labels
            for predicted in method(data, links, args.epochs)
        )
        correct = max(candidates, key=lambda hits: hits[data.valid].sum()).float()
        valid, test = (100 * correct[part].mean() for part in (data.valid, data.test))
        tqdm.write(f"{method.__name__.replace('_', ' '):<28}{valid:>13.1f}{test:>9.1f}")
