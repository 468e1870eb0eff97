"""The training job: one loop for every study, model, regularizer and device.

`job.run` is the entry point, and `trainer.Trainer.run_step` is one training step.
"""
