"""A learner: the class of the nearest support wins."""

from dcml.learners.base import FeatureLearner, directions


class Method(FeatureLearner):
    def classify(self, weights, support, query, *, training):
        """From [task, way, shot, feature] and [task, query, feature] to logits [task, query, way]."""
        cosines = directions(query) @ directions(support).flatten(1, 2).mT
        return 10 * cosines.unflatten(2, support.shape[1:3]).amax(3)
