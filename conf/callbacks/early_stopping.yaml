# Stop pretraining once the validation loss has stalled, and go on with the best epoch's weights.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val_loss # or val_accuracy, with mode max
  mode: min
  min_delta: 0.0
  patience: 10
best_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: ${..early_stopping.monitor}
  mode: ${..early_stopping.mode}
  filename: best
