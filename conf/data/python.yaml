# For texts, pictures and arrays that `elmhead.train` is given in memory.
defaults:
  - override /backbone@_global_.backbone: auto

_target_: elmhead.data.given.Given
name: python
task: auto # or classification, multilabel or regression
val_fraction: 0.1
test_fraction: 0.2
size: null # a picture's side, or tokens kept of each text
flip: false # mirror pictures while pretraining
vocabulary: 3800
