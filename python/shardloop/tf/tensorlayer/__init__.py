"""The part of TensorLayer 1.x that its introductory programs use."""
