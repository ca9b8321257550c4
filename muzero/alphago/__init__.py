"""The original AlphaGo: its rollout policy, its model, and the stages that train them."""
