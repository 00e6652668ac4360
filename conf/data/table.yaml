defaults:
  - override /backbone@_global_.backbone: auto

_target_: elmhead.data.readers.TableFile
name: table
path: null
test_path: null
target: null # a column, or a list of them
task: auto # or classification, multilabel or regression
separator: null # between several labels in one cell
val_fraction: 0.1
test_fraction: 0.2
ignore: [] # columns to leave out
categorical: [] # columns of numbers that are really categories
decimal: null # point or comma, where the file does not show which
text: null # the column that a text backbone reads; by default the wordiest
picture: null # the column of paths that a picture backbone reads; by default it is detected
extras: true # use the numbers and categories beside a text or picture column
size: null # tokens kept of each text, or a picture's side
vocabulary: 3800
