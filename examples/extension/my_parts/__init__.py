"""A learner, a threshold policy and a data source, added to dcml from outside it."""
