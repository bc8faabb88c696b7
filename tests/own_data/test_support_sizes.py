"""Prediction from classes of different sizes, for every learner."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dcml import registry
from dcml.errors import InputError
from dcml.learners.base import directions
from dcml.prediction import Classifier
from dcml.training.run import Run
from tests.helpers import make_tiny_config
from tests.own_data.images import make_image

FIXED_SHOT_LEARNERS = ("rapnets", "ideal")
LEARNERS = registry.list_built_ins(registry.LEARNERS)
QUERIES = [make_image(kind, np.random.default_rng(kind)) for kind in range(6)]


def create_support(sizes):
    rng = np.random.default_rng(99)
    return {f"class{kind}": [make_image(kind, rng) for _ in range(size)] for kind, size in enumerate(sizes)}


@pytest.fixture(scope="module")
def run(request, tmp_path_factory):
    overrides = {"learner.name": request.param, "task.shots": 3, "train.steps": 2, "curriculum.mode": "none"}
    trained = Run(make_tiny_config(overrides | {"eval.episodes": 2}), tmp_path_factory.mktemp("run"))
    trained.advance()
    return trained


@pytest.mark.parametrize("run", LEARNERS, indirect=True)
@settings(max_examples=4)
@given(sizes=st.lists(st.integers(1, 6), min_size=2, max_size=4), random=st.randoms(use_true_random=True))
def test_predictions_are_invariant_to_support_order_and_duplicates(run, sizes, random):
    support = create_support([3] * len(sizes) if run.config.learner.name in FIXED_SHOT_LEARNERS else sizes)
    reordered = {}
    for label in reversed(support):
        images = [*support[label], support[label][0].copy()]
        reordered[label] = random.sample(images, len(images))
    expected = Classifier(run.directory.location, support).predict(QUERIES)
    assert Classifier(run.directory.location, reordered).predict(QUERIES) == expected


@pytest.mark.parametrize("run", sorted(set(LEARNERS) - {*FIXED_SHOT_LEARNERS, "rnnp"}), indirect=True)
def test_padding_has_no_weight(run):
    """RNNP mixes each support with its neighbours, and padding repeats real supports as partners."""
    classifier = Classifier(run.directory.location, create_support([5, 3, 2]))
    expected = classifier.predict(QUERIES)
    (view,) = classifier._support_views
    view[0, 1, 3:] = view[0, 0, :2]
    view[0, 2, 2:] = view[0, 0, :3]
    assert classifier.predict(QUERIES) == [(label, pytest.approx(p, abs=1e-4)) for label, p in expected]


@pytest.mark.parametrize("run", ["protonet"], indirect=True)
def test_prototypes_are_unweighted_class_means(run):
    classifier = Classifier(run.directory.location, create_support([2, 1, 2]))

    def embed_inputs(inputs):
        return 10 * directions(classifier._model.embed_images(torch.from_numpy(inputs)))

    prototypes = torch.stack([embed_inputs(inputs).mean(0) for inputs in classifier.support.inputs.values()])
    (queries,) = classifier._preprocessor.prepare_queries(QUERIES, len(QUERIES))
    expected = (-torch.cdist(embed_inputs(queries), prototypes)).softmax(1).amax(1)
    assert [prediction.probability for prediction in classifier.predict(QUERIES)] == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("run", FIXED_SHOT_LEARNERS, indirect=True)
@pytest.mark.parametrize("sizes", [[3, 2], [5, 5]])
def test_fixed_shot_learners_reject_other_sizes(run, sizes):
    with pytest.raises(
        InputError, match=f"task.shots=3, and needs that many .* got {sizes[1]} to {sizes[0]}"
    ):
        Classifier(run.directory.location, create_support(sizes))
