"""What TensorFlow offers beside graphs: flags, logging, tests and the like."""
