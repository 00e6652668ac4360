_target_: ??? # your nn.Module; give its arguments with a plus: +backbone.depth=3
weights: null # without them, it is pretrained by this recipe
recipe:
  epochs: 20
  min_steps: 700
  batch: 128
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.01
  smoothing: 0.0
  shift: 0.0
  cutout: 0.0
  clip: null
