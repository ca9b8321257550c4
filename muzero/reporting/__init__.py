"""`muzero report`: one offline page about one or more runs."""
