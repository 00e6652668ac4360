# The data chooses among these pretrained backbones. Numbers and categories need none.
pictures: vit_small_patch14_dinov2.lvd142m
picture_size: 224
texts: sentence-transformers/all-MiniLM-L6-v2
