defaults:
  - auto

pictures: resnet18.a1_in1k
picture_size: null
