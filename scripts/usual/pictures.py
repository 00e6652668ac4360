"""What a user would write instead of elmhead: python pictures.py FOLDER TIMM_NAME"""

import sys

import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize
from torchvision.datasets import ImageFolder

folder, name = sys.argv[1:]
net = timm.create_model(name, pretrained=True, num_classes=0, **({"img_size": 224} if "vit" in name else {})).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net) | {"input_size": (3, 224, 224)})
pictures = ImageFolder(folder, transform)
with torch.inference_mode():
    x = normalize(torch.cat([net(batch) for batch, _ in torch.utils.data.DataLoader(pictures, 32, num_workers=2)]))
x, x_test, y, y_test = train_test_split(x, pictures.targets, test_size=0.2, random_state=0)
print(LogisticRegression(C=30, max_iter=1000).fit(x, y).score(x_test, y_test))
