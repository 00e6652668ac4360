"""The Lightning side: the DataModule, the pretraining module, and the callback that teaches a head."""
