"""Networks: backbones, captioners and the search that they share."""
