defaults:
  - _self_
  - output
  - elm: default
  - backbone: vgg16
  - data: digits
  - logger: tensorboard
  - callbacks: null
  - experiment: null
  - sweep: null

seed: 0
cache_dir: ${oc.env:ELMHEAD_CACHE,${oc.env:XDG_CACHE_HOME,'~/.cache'}/elmhead}
cache_limit_gb: 20
cache_features: true
precision: auto # of a pretrained backbone: half where that is faster and passes a check, or float32

trainer: # any other argument of Lightning's Trainer goes in with a plus: +trainer.max_steps=100
  accelerator: auto # CUDA if there is one, else the CPU
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
  max_epochs: null # the backbone's recipe decides
