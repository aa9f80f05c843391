"""Training the heads of both methods: loops, losses and checkpoints. Inference never imports this package."""
