_target_: elmhead.backbones.VGG16
width: 1.0
dropout: 0.0
classifier_dropout: 0.1
weights: null
recipe: # a value may depend on the device; backbone.recipe.lr=0.2 replaces both
  epochs: {cpu: 30, gpu: 90}
  min_steps: 0
  batch: {cpu: 128, gpu: 512}
  optimizer: sgd
  lr: {cpu: 0.1, gpu: 0.3}
  weight_decay: 5e-4
  smoothing: 0.1
  shift: 0.125
  cutout: {cpu: 0.0, gpu: 0.375}
  clip: null
  cuda_graph: false
