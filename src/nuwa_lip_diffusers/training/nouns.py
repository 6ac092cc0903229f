"""The words that CLIP chooses among when a photo's own caption will not do."""

_THINGS = """
dog puppy cat kitten horse cow sheep goat pig donkey deer rabbit squirrel mouse fox wolf bear panda lion tiger leopard
elephant giraffe zebra camel monkey gorilla kangaroo koala seal dolphin whale shark fish crab turtle frog lizard snake
crocodile bird duck swan goose chicken owl eagle parrot penguin flamingo seagull butterfly bee dragonfly beetle spider
snail man woman child baby cyclist surfer skier dancer flower rose tulip daisy sunflower orchid dandelion cactus
mushroom tree palm plant leaf apple orange lemon banana pear peach strawberry melon pineapple tomato pepper carrot
pumpkin cabbage potato pizza burger sandwich cake doughnut biscuit pie loaf steak salad egg car bus truck van taxi
tractor train tram motorcycle bicycle scooter boat ship sailboat canoe airplane helicopter balloon parachute kite house
cabin barn church castle tower lighthouse windmill skyscraper bridge tent fountain statue fence gate door window bench
signpost chair sofa table bed desk shelf lamp clock mirror vase candle pillow sink toilet stove refrigerator television
computer laptop keyboard phone camera radio guitar piano drum trumpet violin book pen bottle cup glass mug teapot bowl
plate spoon knife pan basket bucket box barrel bag backpack suitcase umbrella hat helmet shoe boot shirt dress jacket
watch necklace ball doll toy robot skateboard hammer wheel flag
"""
_MATERIALS = """
sky clouds fog sunset sea water waves river lake ice snow sand beach desert gravel pebbles rocks cliff mountains hills
soil mud grass meadow field moss leaves bushes trees forest bark wood road pavement concrete bricks wall floor tiles
carpet fabric paper fur street buildings
"""


def with_article(noun: str) -> str:
    return noun and f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


THINGS = tuple(map(with_article, _THINGS.split()))
MATERIALS = tuple(_MATERIALS.split())
