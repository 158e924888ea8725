"""Metrics, and an evaluator that scores any model on a frame folder through the public interface."""
