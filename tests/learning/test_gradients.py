"""The optimized meta-step, compared with a reference implementation and with finite differences."""

import contextlib
import platform

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import plain
from dcml.backbones.ops.convolution import apply_convolution
from dcml.backbones.ops.pooling import apply_max_pool
from dcml.hardware import Hardware
from dcml.learners import model as model_module
from dcml.learners.model import Model
from dcml.training import trainer
from dcml.training.gradients import compute_mean_loss, compute_meta_gradient, compute_pretraining_gradient
from dcml.training.optimizer import Optimizer, ParameterGroup, orthogonalize_matrix
from dcml.training.run import Run
from tests.helpers import make_tiny_config

LEARNERS = ["maml", "fomaml", "anil", "protonet"]


def make_problem(overrides, dtype=torch.float32, channels=3, image_size=18):
    """Return a config, a model with perturbed weights, and a batch of three 3-way tasks."""
    config = make_tiny_config(
        {"task.ways": 3, "model.width": 4, "learner.inner_steps": 2, "learner.inner_lr": 0.05} | overrides
    )
    Hardware.from_config(config.train).apply()
    generator = torch.Generator().manual_seed(0)
    model = Model(config, (image_size, image_size, channels), Hardware.from_config(config.train))
    for weight in model.weights.values():
        weight.data = (weight.data + 0.1 * torch.randn(weight.shape, generator=generator)).to(dtype)
    model.weights[next(name for name in model.weights if name.endswith("gain"))].data[0] *= -1
    model.dtype = dtype if dtype == torch.float64 else model.dtype
    images = torch.randint(
        256, (45, image_size, image_size, channels), generator=generator, dtype=torch.uint8
    )
    indices = torch.randperm(45, generator=generator).view(3, 3, 5)
    return config, model, (images, indices[..., :2], indices[..., 2:])


def flatten_gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.weights.values()])


def compute_reference_logits(config, net, support, targets, query):
    learner_config = config.learner
    if learner_config.name in ("anil", "protonet"):
        (support, query) = net[0](torch.cat([support, query])).split([len(support), len(query)])
        net = net[1]
    if learner_config.name == "protonet":
        return -torch.cdist(query, support.unflatten(0, (3, -1)).mean(1))
    return plain.compute_adapted_logits(
        net,
        support,
        targets,
        query,
        learner_config.options.inner_steps,
        learner_config.options.inner_lr,
        learner_config.name != "fomaml",
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3)])
@pytest.mark.parametrize("backbone", ["conv4", "resnet12"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_meta_gradient_matches_the_reference_implementation(learner, backbone, dtype, tolerance):
    config, model, (images, *tasks) = make_problem(
        {"learner.name": learner, "model.backbone": backbone, "model.norm": "batch"}, dtype
    )
    net = plain.create_network(config, model)
    for support_indices, query_indices in zip(*tasks, strict=True):
        support = plain.gather_pixels(images, support_indices, dtype)
        query = plain.gather_pixels(images, query_indices, dtype)
        logits = compute_reference_logits(config, net, support, plain.create_labels(support_indices), query)
        (F.cross_entropy(logits, plain.create_labels(query_indices)) / 3).backward()
    compute_meta_gradient(model, images, *tasks, compute_mean_loss)
    scale = flatten_gradient(model).abs().max()
    for name, weight in model.weights.items():
        expected = net.get_parameter(plain.get_plain_name(name)).grad
        assert (plain.to_plain_layout(weight.grad) - expected).abs().max() < tolerance * scale, name


@pytest.mark.parametrize("backbone", ["conv4", "resnet12"])
def test_fixed_statistics_match_batch_norm_in_evaluation_mode(backbone):
    config, model, (images, *_) = make_problem({"model.backbone": backbone}, torch.float64)
    backbone_module = plain.create_network(config, model, running=True)[0]
    indices = torch.arange(45)
    outputs_by_norm = {}
    for convolution, norm in backbone_module.layers.values():
        convolution.register_forward_hook(
            lambda _, __, output, norm=norm: outputs_by_norm.update({norm: output.detach()})
        )
    backbone_module(plain.gather_pixels(images, indices[:20], torch.float64))
    for norm, output in outputs_by_norm.items():
        norm.running_var, norm.running_mean = torch.var_mean(output, (0, 2, 3), correction=0)
    model.calibrate_statistics(images, indices[:20].numpy())
    features = model.learner.embed_images(
        model.weights, model.gather_pixels(images, indices), model.statistics
    )
    torch.testing.assert_close(
        features, backbone_module.eval()(plain.gather_pixels(images, indices, torch.float64))
    )


@pytest.mark.parametrize("norm", ["inductive", "batch"])
@pytest.mark.parametrize("learner", ["maml", "anil", "protonet"])
def test_meta_gradient_matches_finite_differences(learner, norm):
    _, model, batch = make_problem({"learner.name": learner, "model.norm": norm}, torch.float64, channels=1)

    def compute_loss():
        losses = []
        compute_meta_gradient(
            model, *batch, lambda query_losses: losses.append(query_losses.detach()) or query_losses.mean(1)
        )
        return torch.cat(losses).mean().item()

    compute_loss()
    gradients = {name: weight.grad.clone() for name, weight in model.weights.items()}
    for name, weight in model.weights.items():
        direction = torch.randn(weight.shape, generator=torch.Generator().manual_seed(1)).double()
        perturbed_losses = []
        for offset in (1e-7, -2e-7, 1e-7):
            weight.data += offset * direction
            perturbed_losses.append(compute_loss())
        assert (perturbed_losses[0] - perturbed_losses[1]) / 2e-7 == pytest.approx(
            (gradients[name] * direction).sum().item(), rel=1e-4, abs=1e-6
        )


def test_custom_operations_pass_gradgradcheck():
    generator = torch.Generator().manual_seed(0)
    x, kernel = (
        torch.randn(s, generator=generator).double().requires_grad_() for s in ((2, 4, 5, 5), (4, 2, 3, 3))
    )
    assert torch.autograd.gradgradcheck(
        lambda x, kernel: apply_max_pool(apply_convolution(x, kernel, 2)), (x, kernel), fast_mode=True
    )


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("image_size", [2, 3, 7, 14])
def test_pooling_matches_pytorch_and_keeps_channels_last(image_size, training):
    x = torch.randn(
        3, image_size, image_size + 1, 4, generator=torch.Generator().manual_seed(image_size)
    ).permute(0, 3, 1, 2)
    pooled = apply_max_pool(x.requires_grad_(training))
    assert torch.equal(pooled, torch.max_pool2d(x, 2))
    assert pooled.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("norm", ["inductive", "batch"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_gradient_is_independent_of_the_task_batch_size(learner, norm, monkeypatch):
    gradients = []
    for activations in (1, model_module.MAX_ACTIVATIONS["cuda"]):
        monkeypatch.setitem(model_module.MAX_ACTIVATIONS, "cpu", activations)
        _, model, batch = make_problem({"learner.name": learner, "model.norm": norm}, torch.float64)
        compute_meta_gradient(model, *batch, compute_mean_loss)
        gradients.append(flatten_gradient(model))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("norm", ["inductive", "batch"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_bf16_gradient_is_aligned_with_fp32(learner, norm):
    gradients = []
    for precision in ("fp32", "bf16"):
        overrides = {
            "learner.name": learner,
            "model.norm": norm,
            "train.precision": precision,
            "learner.inner_lr": 0.001,
        }
        _, model, batch = make_problem(overrides | {"model.width": 16})
        compute_meta_gradient(model, *batch, compute_mean_loss)
        gradients.append(flatten_gradient(model))
    assert 0.85 < F.cosine_similarity(*gradients, dim=0) < 1


@pytest.mark.parametrize(("has_native_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_default_precision_follows_cpu_bf16_support(has_native_bf16, precision, monkeypatch):
    assert "avx512_bf16" in torch.cpu.get_capabilities() or platform.machine() != "x86_64"
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_native_bf16})
    assert Hardware.from_config(make_tiny_config({"train.precision": "auto"}).train).precision == precision


def test_adam_matches_pytorch():
    weight, reference_weight = (torch.linspace(-1, 1, 9).requires_grad_() for _ in range(2))
    adam = Optimizer([ParameterGroup({"kernel": weight})])
    reference = torch.optim.Adam([reference_weight], 0.1)
    for _ in range(5):
        weight.grad = weight.detach() ** 3
        reference_weight.grad = reference_weight.detach() ** 3
        adam.step(torch.tensor(0.1))
        reference.step()
    torch.testing.assert_close(weight, reference_weight)


@pytest.mark.parametrize("shape", [(8, 72), (16, 9)])
def test_muon_keeps_singular_vectors_and_equalizes_singular_values(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1, shape[1])
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    projected = left.T @ orthogonalize_matrix(gradient) @ right.T
    torch.testing.assert_close(projected, projected.diagonal().diag(), atol=1e-4, rtol=0)
    assert projected.diagonal().min() > 0.6 and projected.diagonal().max() < 1.25


def test_muon_step_descends_and_preserves_the_kernel_norm():
    kernel = torch.eye(4)[:2].clone()
    unused_weight = torch.ones(2)
    kernel.grad = torch.tensor([[0, 0, 5.0, 0], [0, 0, 0, 5]])
    optimizer = Optimizer(
        [ParameterGroup({"kernel": kernel}, uses_muon=True), ParameterGroup({"idle": unused_weight})]
    )
    optimizer.step(torch.tensor(0.05))
    torch.testing.assert_close(kernel, torch.tensor([[1, 0, -0.1, 0], [0, 1, 0, -0.1]]) / 1.01**0.5)
    assert unused_weight.tolist() == [1, 1] and optimizer.step_counts["idle"] == 0


@pytest.mark.parametrize("activations", [1, 10**9])
def test_pretraining_gradient_matches_a_reference_classifier(activations, monkeypatch):
    monkeypatch.setitem(model_module.MAX_ACTIVATIONS, "cpu", activations)
    config, model, (images, *_) = make_problem({"learner.name": "protonet"}, torch.float64)
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(30) % 6
    classifier = torch.randn(6, 4, generator=generator).double().requires_grad_()
    is_candidate = (torch.rand(30, 6, generator=generator) < 0.7) | F.one_hot(labels).bool()
    net = plain.create_network(config, model)
    features = F.layer_norm(net[0](plain.gather_pixels(images, torch.arange(30), torch.float64)), [4], eps=0)
    cosines = F.cosine_similarity(features[:, None], classifier, dim=2)
    loss = ((10 * cosines).exp() * is_candidate).sum(1).log().mean() - 10 * cosines[range(30), labels].mean()
    loss.backward()
    expected = classifier.grad
    classifier.grad = None
    totals = compute_pretraining_gradient(model, images[:30], labels, classifier, is_candidate)
    assert totals[0].mean().item() == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(classifier.grad, expected)
    for name, weight in model.weights.items():
        torch.testing.assert_close(
            plain.to_plain_layout(weight.grad), net.get_parameter(plain.get_plain_name(name)).grad
        )


class FakeCudaGraph(TorchDispatchMode):
    """Emulates a CUDA graph on the CPU: `replay` runs only the recorded kernels, on the recorded tensors."""

    def __init__(self):
        super().__init__()
        self.kernels = []
        self.replay_count = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "a capture cannot wait for a value"
        output = kernel(*args, **kwargs or {})
        if not kernel.is_view and kernel is not torch.ops.aten._unsafe_view.default:
            detached = torch.utils._pytree.tree_map_only(
                torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, output)
            )
            self.kernels.append((kernel, *detached))
        return output

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        if self.replay_count == 1:  # unlike a CUDA capture, this one has already executed the first step
            return
        for kernel, args, kwargs, output in self.kernels:
            leaves = (torch.utils._pytree.tree_leaves(tree) for tree in (output, kernel(*args, **kwargs)))
            for recorded, recomputed in zip(*leaves, strict=True):
                if isinstance(recorded, torch.Tensor):
                    recorded.copy_(recomputed)


class FakeStream:
    def wait_stream(self, other): ...


@pytest.mark.parametrize("norm", ["inductive", "batch"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_graph_replay_matches_eager_training(learner, norm, monkeypatch, tmp_path):
    fakes = {
        "CUDAGraph": FakeCudaGraph,
        "graph": lambda graph, stream: graph,
        "stream": contextlib.nullcontext,
    }
    for name, fake in (fakes | {"Stream": FakeStream, "current_stream": FakeStream}).items():
        monkeypatch.setattr(torch.cuda, name, fake)

    def train_model(name):
        run = Run(
            make_tiny_config(
                {"learner.name": learner, "model.norm": norm, "train.steps": 15, "train.epochs": 3}
            ),
            tmp_path / name,
        )
        run.train()
        return [row["train_loss"] for row in run.metrics], run.state.model.weights

    eager = train_model("eager")
    monkeypatch.setattr(trainer, "_GRAPH_DEVICE", "cpu")
    torch.testing.assert_close(train_model("replayed"), eager)
