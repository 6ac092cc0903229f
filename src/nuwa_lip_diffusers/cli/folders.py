"""Runs into a folder: skipping what is finished, replacing only the run's own results, and going on past a bad file."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from ..files import staged
from ..photos import Photo
from .ledger import Ledger, Origin, checksum, file_checksum
from .tasks import FileTask, LoadedTask

BATCH_PIXELS = 50_000_000  # a batch closes early at this many, so that large photos do not pile up in memory

Fill = Callable[[list[LoadedTask]], list[Photo]]
Batch = list[LoadedTask]
Failure = tuple[FileTask, Exception]
Save = tuple[LoadedTask, Future[None]]


@dataclass
class FolderRun:
    """`settings` gives the checksum of the model and the options. Without `fixed_seed`, any seed's result is done."""

    ledger: Ledger
    fill: Fill
    fail: Callable[[FileTask, Exception], None]
    settings: Callable[[], str]
    seed: int
    fixed_seed: bool
    overwrite: bool
    _origins: dict[FileTask, Origin] = field(default_factory=dict)  # of loaded tasks, so far without `settings`

    def is_finished(self, task: FileTask) -> bool:
        """Whether its result is there, unchanged, and was made from the same photo in the same way."""
        try:
            found = [origin for output in task.outputs if (origin := self.ledger.origin_of(output))]
            if not found:
                return False
            photo, asked = file_checksum(task.image), task.checksum()
        except OSError:  # reported when the task is loaded
            return False
        wanted = photo, checksum(asked, self.settings())
        return any(
            (old.photo, old.recipe) == wanted and (old.seed == self.seed or not self.fixed_seed) for old in found
        )

    def write(self, tasks: Sequence[FileTask], batch_size: int) -> Iterator[LoadedTask]:
        """Fill and save the tasks, yielding each that is written. The others go to `fail`.

        While one batch is filled, a thread reads the next and another writes the last. An error or an interrupt
        lets that one finish, so that no fill is lost.
        """
        batches = self._load_batches(tasks, batch_size)
        if not any(task.selection for task in tasks):  # selecting runs models, which must not meet a graph's capture
            batches = _one_ahead(batches)
        saves: list[Save] = []
        with ThreadPoolExecutor(1) as writer:
            for batch in batches:
                if isinstance(batch, tuple):
                    self.fail(*batch)
                    continue
                earlier, settings = saves, self.settings()
                saves = [(job, writer.submit(self._save, job, result, settings)) for job, result in self._fill(batch)]
                yield from self._wait_for(earlier)
                earlier.clear()  # or their photos would stay through the next fill
            yield from self._wait_for(saves)

    def _load_batches(self, tasks: Sequence[FileTask], size: int) -> Iterator[Batch | Failure]:
        batch: Batch = []
        for task in tasks:
            try:
                # Taken before the files are read, so that one that changes meanwhile is filled again next time.
                origin = Origin(checksum(task.image.resolve()), file_checksum(task.image), task.checksum(), self.seed)
                job = task.load()
                self._check_replaceable(job, origin)
            except (OSError, ValueError, MemoryError) as error:
                yield task, error
                continue
            self._origins[task] = origin
            batch.append(job)
            if len(batch) == size or sum(job.hole.size for job in batch) >= BATCH_PIXELS:
                yield batch
                batch = []
        if batch:
            yield batch

    def _fill(self, batch: Batch) -> Iterator[tuple[LoadedTask, Photo]]:
        """If the batch fails, its photos are tried singly."""
        try:
            yield from zip(batch, self.fill(batch), strict=True)
        except FloatingPointError as error:  # any other error is about the options, and would recur for every photo
            if len(batch) == 1:
                self.fail(batch[0].task, error)
            else:
                for job in batch:
                    yield from self._fill([job])

    def _save(self, job: LoadedTask, result: Photo, settings: str) -> None:
        origin = self._origins.pop(job.task)
        self._check_replaceable(job, origin)  # again: where letter case does not count, two names are one
        with staged(job.output) as draft:
            result.save(draft.with_name(job.output.name))  # a link's target may have another suffix
            draft.with_name(job.output.name).replace(draft)
            self.ledger.add(job.output, draft, replace(origin, recipe=checksum(origin.recipe, settings)))

    def _wait_for(self, saves: list[Save]) -> Iterator[LoadedTask]:
        for job, save in saves:
            try:
                save.result()
            except (OSError, ValueError, RuntimeError) as error:
                self.fail(job.task, error)
            else:
                yield job

    def _check_replaceable(self, job: LoadedTask, origin: Origin) -> None:
        if self.overwrite or not job.output.exists():
            return
        earlier = self.ledger.origin_of(job.output)
        if earlier and earlier.is_same_photo(origin):
            return
        if earlier:
            problem = "is the result of another photo"
        else:
            problem = "has changed since it was written" if self.ledger.knows(job.output) else "is no result of a run"
        raise FileExistsError(f"{job.output} {problem}; move it, choose another output, or pass --overwrite")


def _one_ahead(batches: Iterator[Batch | Failure]) -> Iterator[Batch | Failure]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
