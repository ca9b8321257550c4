"""The stages that train the original AlphaGo."""
