"""The HTTP service: the extender's verbs, REST, health and metrics."""
