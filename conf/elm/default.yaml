layer: features # i: a number, a name, features or logits; a list joins several
hidden: 600 # S
chunk: 250 # D
max_chunks: null
trials: 1 # hidden layers to draw; the scores are their mean
tasks: 1 # above 1, the classes arrive in this many groups
max_width: 4096 # larger feature maps are pooled
ridge: auto
solver: auto
activation: relu
init: normal
direct: auto # on for timm and hf, and for wide inputs with no backbone
scale: true
intercept: true
forgetting: 1.0
class_weight: null
learn_held_out: true # once it is scored, the model also learns the rows that the run held out
