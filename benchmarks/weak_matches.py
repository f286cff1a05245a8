"""How often a search says that nothing matches well, for queries that do and do not fit any shot.

    python -m benchmarks.weak_matches CLIPS WORK

The queries are for 36 clips of Panda-70M, whose captions in CLIPS/captions.csv are queries too. They are
model-labelled, and were written before the calibration, which never saw them or these clips.
"""

import argparse
import csv
from pathlib import Path

from benchmarks.search import indexed

FITTING = """
hands modelling clay; green plasticine; decorating pastries; a toy train; a cartoon park with a pond; a
sunset at sea; the deck of a ship; a dirt road; cooking meat; girls playing football; a goalkeeper; a valley
from above; green hills; pouring wine; bottles and glasses; a red sports car; a rainbow; a motorway from the
air; a touch screen in a car; a circuit board; wires; a dog; someone holding a puppy; a white Porsche; a man
in a garage; a skateboarder; snow; walking the dog in winter; a forest; a motorway junction at dusk; a Roman
soldier; a helmet; dancers on a stage; a theatre; an old video game; a small aeroplane; soup; a pot on the
stove; a butterfly; a red flower; riding a horse; a press conference; men in suits; the back of a black car;
chopping herbs; a knife; black-and-white film of men at a table; a canoe; waves; a kayak on the beach; a
woman with headphones; a recording studio; a jeep on rocks; a climbing wall; a woman climbing; kneading
dough; two men hugging; a microphone; food; a car
"""
ABSENT = """
a cat; a baby sleeping; a wedding; a birthday cake; fireworks; an elephant; a giraffe; a penguin; a cow in a
field; sheep; a chicken; a fish tank; a shark; a lion; a monkey; a spider; a snake; an owl; a rabbit; ducks
on a pond; a tennis match; basketball; golf; boxing; a swimming pool; skiing; ice hockey; a marathon; yoga;
a chess board; playing the piano; a guitar; a violinist; a drummer; a church choir; a classroom; a library;
a hospital bed; a dentist; a supermarket; a hairdresser; a bathroom; a bedroom; a washing machine; ironing a
shirt; vacuuming; a laptop on a desk; a man on the phone; reading a newspaper; a child drawing; a
playground; a pizza; a hamburger; sushi; ice cream; bananas; a bowl of cereal; a barbecue; a campfire; a
tent; a waterfall; a desert with camels; a volcano; lightning; the moon; a starry sky; rain on a window;
autumn leaves; a field of sunflowers; a cactus; a tractor; a bicycle; a motorbike; a bus stop; a helicopter;
a hot air balloon; a rocket launch; a fire engine; a police officer; an underground station; skyscrapers at
night; the Eiffel Tower; a castle; a lighthouse; a windmill; solar panels; a building site; a crane; a
graveyard; a Christmas tree; candles; an umbrella; a clock; a pair of shoes; money; a map of the world; a
bar chart; a scuba diver; a protest march; an old woman knitting
"""


def listed(queries: str) -> list[str]:
    return [" ".join(query.split()) for query in queries.split(";")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    index = indexed(options.clips, options.work, "")
    with (options.clips / "captions.csv").open(encoding="utf-8", newline="") as file:
        captions = [row["caption"] for row in csv.DictReader(file)]
    for name, queries in {"absent": listed(ABSENT), "fitting": listed(FITTING), "captions": captions}.items():
        weak = [query for query in queries if all(hit.weak for hit in index.search(query))]
        wrong = [query for query in queries if (query in weak) != (name == "absent")]
        print(f"{name}: nothing matches well for {len(weak)} of {len(queries)}. Wrong: {wrong}")


if __name__ == "__main__":
    main()
