"""Deployment: the Dockerfile, and a load script."""
