"""Everyday queries. A shot that is near many of them is a hub, which would come up in every search."""

WHO = ("a man is", "a woman is", "a person is", "people are", "a girl is", "two men are", "a boy is")
DOING = (
    *("talking", "talking to the camera", "giving a speech", "being interviewed", "reading the news"),
    *("singing", "dancing", "performing on a stage", "playing an instrument", "laughing", "arguing"),
    *("walking down a street", "running", "swimming", "riding a bike", "driving a car", "sitting at a table"),
    *("cooking in a kitchen", "eating", "mixing something in a bowl", "showing a product", "shopping"),
    *("playing a ball game", "fighting", "exercising", "playing a video game", "using a computer"),
    *("explaining how something works", "making something by hand", "repairing a machine", "drawing"),
    *("putting on make-up", "showing clothes", "playing with a toy", "playing with an animal", "travelling"),
    *("standing in a room", "standing outside", "working in an office", "teaching a class", "kissing"),
    "watching something",
)
SCENES = (
    *("a cartoon", "animated characters are talking", "a scene from a film", "a clip of a television show"),
    *("a music video", "an advertisement", "a news report", "a slide show of pictures", "text on a screen"),
    *("footage of a video game", "a computer screen", "a sports match", "highlights of a game", "a race"),
    *("a crowd of people", "a band is playing", "children are playing", "a baby", "a family at home"),
    *("a dog", "a cat", "a horse", "birds", "wild animals", "fish under water", "food on a plate"),
    *("a car on a road", "an aeroplane", "a boat on the water", "a train", "a city", "a building"),
    *("a landscape", "mountains and trees", "a beach", "the sky", "a fire", "outer space", "a map"),
    *("a close-up of a hand", "a phone", "soldiers and weapons", "the inside of a house", "a black screen"),
)
QUERY_BANK = (
    *(f"{WHO[(row + turn) % len(WHO)]} {doing}" for row, doing in enumerate(DOING) for turn in (0, 3)),
    *SCENES,
)
