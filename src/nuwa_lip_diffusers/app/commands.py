"""What the browser may ask of a session, as JSON. Positions are the picture's pixels, (x, y) from the top left."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from ..photos import MAX_PIXELS, read_mask, read_photo
from .options import FOR_EVERY_MODEL, FOR_PIPELINES, TEXTS
from .selecting import Query
from .session import Session

EXAMPLES = Path(__file__).with_name("examples")
MAX_FILLS = 8
MAX_STROKE_POINTS = 5000

Position = Annotated[int, Field(ge=-MAX_PIXELS, le=MAX_PIXELS)]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(max_length=2000)]


class Command(BaseModel):
    id: str = Field(max_length=64)

    def apply(self, session: Session) -> None:
        raise NotImplementedError


class Plain(Command):
    do: Literal["undo", "redo", "clear", "cancel"]

    def apply(self, session: Session) -> None:
        getattr(session, self.do)()


class OpenExample(Command):
    do: Literal["example"]
    name: Literal["rocket", "coffee"]

    def apply(self, session: Session) -> None:
        photo = read_photo(EXAMPLES / f"{self.name}.jpg")
        session.open(self.name, photo, read_mask(EXAMPLES / f"{self.name}.png", photo))


class Marking(Command):
    canvas: str  # the one that the visitor saw
    erases: bool = False

    def check_canvas(self, session: Session) -> None:
        if self.canvas != session.history.current.picture.canvas.id:
            raise ValueError("the photo changed before that mark arrived; mark it again")


class Paint(Marking):
    do: Literal["paint"]
    points: list[tuple[Position, Position]] = Field(min_length=1, max_length=MAX_STROKE_POINTS)
    width: int = Field(ge=1, le=MAX_PIXELS)

    def apply(self, session: Session) -> None:
        self.check_canvas(session)
        session.paint(self.points, self.width, self.erases)


class Select(Marking):
    do: Literal["select"]
    point: tuple[Position, Position] | None = None
    box: tuple[Position, Position, Position, Position] | None = None
    text: Text | None = None

    def apply(self, session: Session) -> None:
        self.check_canvas(session)
        session.select(Query((self.point,) if self.point else (), (), self.box, self.text), self.erases)


class Fill(Command):
    do: Literal["fill"]
    count: int = Field(ge=1, le=MAX_FILLS)
    options: dict[str, Text] = {}

    def apply(self, session: Session) -> None:
        offered = {*TEXTS, *FOR_EVERY_MODEL, *FOR_PIPELINES}
        session.fill(self.count, {name: text for name, text in self.options.items() if name in offered})


class Choose(Command):
    do: Literal["choose"]
    picture: str

    def apply(self, session: Session) -> None:
        session.choose(self.picture)


class Extend(Command):
    do: Literal["extend"]
    shares: tuple[Share, Share, Share, Share]  # left, top, right, bottom

    def apply(self, session: Session) -> None:
        session.extend(self.shares)


COMMAND: TypeAdapter[Command] = TypeAdapter(
    Annotated[Plain | OpenExample | Paint | Select | Fill | Choose | Extend, Field(discriminator="do")]
)
