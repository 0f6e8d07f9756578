"""Training: samples, optimisers, schedules and the loop over epochs."""
