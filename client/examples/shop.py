"""From a DataFrame of orders to recommendations and churn scores.

    python shop.py orders.csv http://localhost:8000

The file has the columns user_id, item_id, time and amount. CPDG_ADMIN_KEY holds the server's admin key.
"""

import os
import sys

import pandas as pd

from cpdg_client import Client

path, url = sys.argv[1:]
orders = pd.read_csv(path, parse_dates=["time"])
customer = orders["user_id"].mode()[0]

with Client(url, admin_key=os.environ["CPDG_ADMIN_KEY"]) as cpdg:
    cpdg.send(orders, features=["amount"])

    # The base model needs no training.
    answer = cpdg.recommend(customer, k=5)
    print(f"{answer.model} recommends to {customer}:", *(item.dst for item in answer.items))

    # Training learns this shop's own model, and who will buy nothing in the next two weeks.
    cpdg.retrain({"churn": True, "label_horizon": "14d"}).wait()
    answer = cpdg.recommend(customer, k=5)
    print(f"{answer.model} recommends to {customer}:", *(item.dst for item in answer.items))

    customers = orders["user_id"].dropna().unique()
    verdicts = cpdg.classify_many(customers).results

churn = pd.DataFrame({"user_id": customers, "churn": [verdict.probabilities["quiet"] for verdict in verdicts]})
churn.sort_values("churn", ascending=False).to_csv("churn.csv", index=False)
print(f"Wrote the churn scores of {len(churn):,} customers to churn.csv")
