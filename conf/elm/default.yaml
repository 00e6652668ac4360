layer: auto # i, the layer to cut at: a number, a name, features or logits; a list joins several
hidden: auto # S, the number of random nodes
nodes: auto # how they are drawn: plain, embedding or table
chunk: 250 # D, the rows that are learned at once
max_chunks: null
trials: 1 # hidden layers to draw; the scores are their mean
tasks: 1 # above 1, the classes arrive in this many groups
max_width: 4096 # larger feature maps are pooled
ridge: auto
solver: auto
activation: relu
init: normal
direct: auto
scale: true
intercept: true
forgetting: 1.0
class_weight: auto # balanced for pictures and texts, else null
learn_held_out: true # once it is scored, the model also learns the rows that the run held out
