"""From media to feature stores: recipes, extraction, shards, and features that users bring."""
