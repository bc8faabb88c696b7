"""A threshold policy: the default, but it begins with the less confused half of the classes."""

from dcml.curricula.policies import refreshed


class Rules(refreshed.Rules):
    def class_share(self, subject):
        return 0.5 + 0.5 * subject.progress
