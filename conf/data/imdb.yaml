defaults:
  - override /backbone@_global_.backbone: rnn

_target_: elmhead.data.readers.Imdb
name: imdb
path: null # the folder that has, or gets, the archive; or the unpacked aclImdb
val_fraction: 0.1
size: null # tokens kept of each text
vocabulary: 3800
