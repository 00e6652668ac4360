tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  save_dir: null # the run's folder
  name: ""
  version: ""
  default_hp_metric: false # in HParams, a run's first record would win over the one with its scores
