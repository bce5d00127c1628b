"""Time ``pred_contribs`` of an XGBoost that needs another Python than ours.

Usage: python xgboost_peer.py MODEL ROWS RESULT THREADS

Each line that it reads is a turn, and it answers when the turn is over. It writes the result last.
"""

import sys

import numpy as np
import xgboost

model, rows, result, threads = sys.argv[1:]
booster, x = xgboost.Booster({"nthread": int(threads)}, model_file=model), np.load(rows)
print(xgboost.__version__, flush=True)
for _ in sys.stdin:
    values = booster.predict(xgboost.DMatrix(x, nthread=int(threads)), pred_contribs=True)
    print(flush=True)
np.save(result, values)
