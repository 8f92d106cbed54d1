"""The training loop, checkpoint selection and metrics logging."""
