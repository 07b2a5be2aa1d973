"""TensorFlow 1's input queues, their readers, and the threads that fill them."""
