"""A trained model, put to use on classes that it has never seen."""

from dcml.prediction.classifier import Answer, Classifier

__all__ = ["Answer", "Classifier"]
