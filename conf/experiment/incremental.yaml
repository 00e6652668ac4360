# @package _global_
# Class-incremental learning: the classes arrive in tasks, and no row is seen twice.
defaults:
  - override /backbone: timm
  - override /data: cifar100

backbone:
  name: resnet50.a1_in1k
data:
  val_fraction: 0.04
elm:
  layer: [layer3, layer4.0, features] # chosen on the validation split
  hidden: 10000
  nodes: plain
  class_weight: null
  ridge: 30000 # fixed, as a search at this size takes a minute after every task
  chunk: 1000
  tasks: 10
  learn_held_out: false
