"""Plots and figures of merit of a trained model, as matplotlib figures and as one HTML page."""
