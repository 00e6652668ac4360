defaults:
  - auto

texts: sentence-transformers/all-mpnet-base-v2
