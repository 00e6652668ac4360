"""What a user would write instead of elmhead: python texts.py TABLE.csv NAME, with the columns text and label."""

import sys

import pandas as pd
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

table = pd.read_csv(sys.argv[1])
x = SentenceTransformer(sys.argv[2]).encode(table.text.tolist(), normalize_embeddings=True)
x, x_test, y, y_test = train_test_split(x, table.label, test_size=0.2, random_state=0)
print(LogisticRegression(C=30, max_iter=1000).fit(x, y).score(x_test, y_test))
