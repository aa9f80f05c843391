"""Recording runs in MLflow, registering models, and promoting the champion."""
