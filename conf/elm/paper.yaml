# The recipe of "FnnmOS-ELM: A Flexible Neural Network Mixed Online Sequential Elm".
defaults:
  - default

nodes: plain
class_weight: null
ridge: 1e-8 # the paper has none; this keeps a first chunk smaller than S solvable
solver: recursive
activation: sigmoid
init: uniform
direct: false
scale: false
intercept: false
learn_held_out: false
