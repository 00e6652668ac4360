defaults:
  - override /backbone@_global_.backbone: auto

_target_: elmhead.data.readers.Folder
name: folder
path: null # class folders, or train/, val/ and test/ with class folders in each
test_path: null
val_fraction: 0.1
test_fraction: 0.2
size: null # a picture's side, or tokens kept of each text
flip: true # mirror pictures while pretraining
vocabulary: 3800
