"""Shows how agents learn and play: the report, GIFs, search trees and the terminal."""
