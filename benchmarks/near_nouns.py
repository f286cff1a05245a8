"""Pairs of nouns that are easily confused. The list was fixed before the grounding score was tuned."""

NEAR_NOUNS = {
    **{"dog": "cat", "cat": "dog", "horse": "cow", "bird": "bat", "fish": "frog", "monkey": "bear"},
    **{"man": "woman", "woman": "man", "boy": "girl", "girl": "boy", "baby": "puppy", "soldier": "policeman"},
    **{"guitar": "violin", "piano": "drum", "microphone": "telephone", "camera": "phone", "phone": "camera"},
    **{"car": "bus", "truck": "tractor", "bike": "scooter", "bicycle": "motorcycle", "motorcycle": "bicycle"},
    **{"boat": "raft", "train": "bus", "plane": "helicopter", "skateboard": "surfboard"},
    **{"ball": "frisbee", "frisbee": "ball", "stick": "rope", "basketball": "volleyball", "tennis": "golf"},
    **{"football": "hockey", "soccer": "baseball", "baseball": "soccer", "swing": "slide"},
    **{"beach": "desert", "snow": "sand", "sand": "snow", "grass": "gravel", "pool": "river", "lake": "pool"},
    **{"mountain": "dune", "street": "trail", "kitchen": "bathroom", "stage": "field", "forest": "garden"},
    **{"table": "bed", "bench": "chair", "couch": "bench", "bowl": "plate", "pan": "bowl", "tree": "pole"},
    **{"hat": "helmet", "helmet": "hat", "shirt": "jacket", "jacket": "shirt", "dress": "coat"},
    **{"computer": "television", "book": "laptop", "wall": "fence", "fence": "wall"},
}
