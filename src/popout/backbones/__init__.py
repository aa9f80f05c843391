"""Pretrained networks: their definitions, their weights and their acceleration."""
