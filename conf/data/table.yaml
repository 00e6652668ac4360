defaults:
  - override /backbone@_global_.backbone: none

_target_: elmhead.data.readers.TableFile
name: table
path: null
test_path: null
target: null
task: auto # or classification, or regression
val_fraction: 0.1
test_fraction: 0.2
ignore: [] # columns to leave out
categorical: [] # columns of numbers that are really categories
decimal: null # point or comma, where the file does not show which
text: null # the column that a text backbone reads; by default the wordiest
size: null # tokens kept of each text
vocabulary: 3800
