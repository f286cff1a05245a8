"""Takes shots out of the index, and takes the corrections of a sheet back in."""
