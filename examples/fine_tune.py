"""Goes on from shipped weights in a new run, with fresh replay and a lower rate."""

import muzero

settings = {"start_from": "pretrained:cartpole", "steps": 2000, "optimizer.learning_rate": 1e-4}
agent = muzero.train("cartpole", settings | {"evaluation.episodes": 4}, out="runs/tuned")
