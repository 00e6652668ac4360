defaults:
  - override /backbone@_global_.backbone: mlp

_target_: elmhead.data.readers.Iris
name: iris
val_fraction: 0.2 # of the 90 training rows
test_fraction: 0.4
