"""How well frames support a caption, by SigLIP's image and text towers."""
