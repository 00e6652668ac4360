defaults:
  - override /backbone@_global_.backbone: none

_target_: elmhead.data.readers.ArrayFile
name: arrays
path: null # an .npz with x_train and y_train, and perhaps x_val, y_val, x_test and y_test
test_path: null
task: auto # or classification, multilabel or regression
val_fraction: 0.1
test_fraction: 0.2
size: null # a picture's side
flip: false
