"""The papers' equations on dense matrices. They read a model's weights and none of its code."""

import math

import torch
from torch.nn.functional import elu, layer_norm, leaky_relu, relu


def matrix(graph, weight=None):
    src, dst = (end.long() for end in graph.edges())
    values = torch.ones(len(src), dtype=torch.float64) if weight is None else weight.double()
    return torch.zeros(graph.num_nodes(), graph.num_nodes(), dtype=torch.float64).index_put(
        (dst, src), values, True
    )


def operator(graph, weight=None, normalization="renormalized", self_loops="one"):
    a, eye = matrix(graph, weight), torch.eye(graph.num_nodes(), dtype=torch.float64)
    with_loops = a + eye
    if self_loops == "one":
        counts = matrix(graph).diag()
        loops = torch.stack(
            [a[i, i] / count if count else eye[i, i] for i, count in enumerate(counts)]
        )
        a = a * (1 - eye)
        with_loops = a + loops.diag()

    def degree(m, power):
        return torch.stack([total**power if total > 0 else 0 * total for total in m.sum(1)]).diag()

    def symmetric(m):
        return degree(m, -0.5) @ m @ degree(m, -0.5)

    return {
        "renormalized": symmetric(with_loops),
        "renormalized-plus-identity": eye + symmetric(with_loops),
        "random-walk": degree(with_loops, -1) @ with_loops,
        "symmetric": symmetric(a),
        "symmetric-plus-identity": eye + symmetric(a),
        "mean": degree(a, -1) @ a,
        "sum": a,
    }[normalization]


def normed(norm, h):
    if isinstance(norm, torch.nn.BatchNorm1d):  # in evaluation
        return (h - norm.running_mean) / (
            norm.running_var + norm.eps
        ).sqrt() * norm.weight + norm.bias
    return h if norm is None else layer_norm(h, h.shape[1:], norm.weight, norm.bias)


def conv(layer, p, h):
    out = p @ h @ layer.weight + (0 if layer.bias is None else layer.bias)
    return normed(layer.norm, out if layer.self_weight is None else out + h @ layer.self_weight)


def gcn(model, p, x, dense_output=False, **_):
    for layer in model.convs:
        x = relu(conv(layer, p, x))
    return x @ model.output.weight + model.output.bias if dense_output else conv(model.output, p, x)


def resgcn(model, p, x, residual="add", block_size=1, **_):
    h, rest = relu(conv(model.convs[0], p, x)), list(model.convs[1:])
    for first in range(0, len(rest), block_size):
        out = h
        for layer in rest[first : first + block_size]:
            out = relu(conv(layer, p + torch.eye(len(p)) if residual == "lazy" else p, out))
        h = out if residual == "lazy" else out + h
    return conv(model.output, p, h)


def jknet(model, p, x, mode="cat", **_):
    outputs = []
    for layer in model.convs:
        x = relu(conv(layer, p, x))
        outputs.append(x)
    return conv(
        model.output, p, torch.cat(outputs, 1) if mode == "cat" else torch.stack(outputs).amax(0)
    )


def incepgcn(model, p, x, layers, **_):
    branches = range(1, layers - 1)
    places = [(depth, length) for depth in branches for length in branches if depth <= length]
    convs = dict(zip(places, model.convs[1:], strict=True))
    outputs = [relu(conv(model.convs[0], p, x))]
    for length in branches:
        h = outputs[0]
        for depth in range(1, length + 1):
            h = relu(conv(convs[depth, length], p, h))
        outputs.append(h)
    return conv(model.output, p, torch.cat(outputs, 1))


def gcnii(model, p, x, alpha=0.1, lambda_=0.5, variant="plain", residual="none", **options):
    h = h0 = relu(x @ model.input.weight + model.input.bias)
    a = alpha if options.get("initial_residual", True) else 0
    for number, layer in enumerate(model.convs, 1):
        b = math.log(lambda_ / number + 1) if options.get("identity_mapping", True) else 1
        s, w1, w2 = (1 - a) * p @ h + a * h0, layer.weight1, layer.weight2
        if variant == "plain":
            out = s @ ((1 - b) * torch.eye(len(w1), dtype=s.dtype) + b * w1)
        elif variant == "star":
            out = (1 - b) * s + b * ((1 - a) * p @ h @ w1 + a * h0 @ w2)
        elif variant == "star-authors":
            out = (1 - b) * s + b * (p @ h @ w1 + h0 @ w2)
        else:
            out = p @ (h + h @ w1) + a * h0 + h0 @ w2
        h = relu(normed(layer.norm, out) + h * (residual == "ppi")) + h * (residual == "arxiv")
    return h @ model.output.weight + model.output.bias


def chebnet(model, p, x, lambda_max=2.0, **_):
    eye = torch.eye(len(p), dtype=p.dtype)
    laplacian = 2 * (eye - p) / lambda_max - eye
    for layer in model.filters:
        polynomials = [eye, laplacian]
        while len(polynomials) < len(layer.weights):
            polynomials.append(2 * laplacian @ polynomials[-1] - polynomials[-2])
        out = sum(t @ x @ w for t, w in zip(polynomials, layer.weights, strict=True)) + layer.bias
        x = relu(out)
    return out


def sgc(model, p, x, layers, **_):
    return p.matrix_power(layers) @ x @ model.output.weight + model.output.bias


def mlp(model, p, x, **_):
    for layer in model.dense.layers:
        out = normed(layer.norm, x @ layer.weight + layer.bias)
        x = relu(out)
    return out


def appnp(model, p, x, layers, alpha=0.1, **_):
    walk = (1 - alpha) * p
    return (
        walk.matrix_power(layers) + alpha * sum(walk.matrix_power(k) for k in range(layers))
    ) @ mlp(model, p, x)


def label_propagation(model, p, x, alpha=0.1, **_):
    return alpha * torch.linalg.inv(torch.eye(len(p), dtype=p.dtype) - (1 - alpha) * p) @ x


def ppnp(model, p, x, alpha=0.1, **_):
    return label_propagation(model, p, mlp(model, p, x), alpha)


def attention(layer, p, x):
    shape = len(x), layer.heads, -1
    sent = (x @ layer.weight).view(shape)
    if layer.target_weight is None:
        left, right = (sent * layer.vectors[:, None]).sum(3)
        scores = leaky_relu(left[None] + right[:, None], 0.2)
    else:
        sums = sent[None] + (x @ layer.target_weight).view(shape)[:, None]
        scores = (leaky_relu(sums, 0.2) * layer.vectors[0]).sum(3)
    shares = p[:, :, None] * scores.exp()
    heads = torch.einsum("ijh,jhd->ihd", shares / (shares.sum(1, True) + 1e-300), sent)
    out = (heads.mean(1) if layer.averaged else heads.flatten(1)) + layer.bias
    return normed(layer.norm, out if layer.self_weight is None else out + x @ layer.self_weight)


def gat(model, p, x, dense_output=False, **_):
    for layer in model.convs:
        x = elu(attention(layer, p, x))
    if dense_output:
        return x @ model.output.weight + model.output.bias
    return attention(model.output, p, x)


def isomorphism(layer, p, x):
    total = p @ x + x * (1 if layer.eps is None else 1 + layer.eps)
    inner = relu(normed(layer.norm, total @ layer.weight + layer.bias))
    return inner @ layer.dense.weight + layer.dense.bias


def gin(model, p, x, **_):
    for layer in model.convs[:-1]:
        x = relu(isomorphism(layer, p, x))
    return isomorphism(model.convs[-1], p, x)


def deepgcn(model, p, x, reversible=False, feed_forward=True, **options):
    convolve = {"gat": attention, "gin": isomorphism}.get(options.get("conv"), conv)

    def f(branch, h):
        if feed_forward:
            return relu(convolve(branch.conv, p, normed(branch.norm, h))) @ branch.weight
        return convolve(branch.conv, p, relu(normed(branch.norm, h)))

    groups = list((x @ model.input.weight + model.input.bias).chunk(2 if reversible else 1, 1))
    for number, branch in enumerate(model.branches):
        group = number % len(groups)
        groups[group] = groups[group] + f(branch, groups[group - 1])
    h = normed(model.norm, torch.cat(groups, 1))
    return (h if feed_forward else relu(h)) @ model.output.weight + model.output.bias


graphsage = gcn
_USUAL = {
    "sage": "mean",
    "graphsage": "mean",
    "gat": "random-walk",
    "gin": "sum",
    "chebnet": "symmetric",
}


def logits(model, options, graph, x, weight=None):
    name = options["model"]
    normalization = options.get(
        "normalization", _USUAL.get(options.get("conv", name), "renormalized")
    )
    p = operator(graph, weight, normalization, options.get("self_loops", "one"))
    return globals()[name.replace("-", "_")](
        model, p, x, **{k: v for k, v in options.items() if k != "model"}
    )
