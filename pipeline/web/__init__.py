"""The page of `reelcap serve`, and its JSON interface. It calls what the commands call."""
