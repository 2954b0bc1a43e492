"""What is wrong with a data set, gathered so that one message can say all of it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from runtime.errors import InputError
from train.errors import DataError

MOST_EXAMPLES = 3


class Findings:
    def __init__(self) -> None:
        self.faults: list[str] = []
        self._remarks: dict[str, list[object]] = defaultdict(list)

    @contextmanager
    def about(self, file: object) -> Iterator[None]:
        """Note a refusal as this file's fault, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.faults.append(f"{file}: {error}")
        except OSError as error:
            self.faults.append(f"{file}: It cannot be read: {error.strerror}.")

    @contextmanager
    def parsing(self, file: object, kind: str) -> Iterator[None]:
        """`about`, for a block that takes apart JSON of any shape."""
        with self.about(file):
            try:
                yield
            except InputError:
                raise
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise DataError(f"It is not as {kind} writes it: {error!r}.") from error

    def remark(self, what: str, file: object) -> None:
        """Something that the user should know, and that does not stop training."""
        self._remarks[what].append(file)

    def remarks(self) -> Iterator[str]:
        for what, files in self._remarks.items():
            more = ", ..." if len(files) > MOST_EXAMPLES else ""
            yield f"{what}: {len(files)} ({', '.join(map(str, files[:MOST_EXAMPLES]))}{more})."

    def raise_faults(self, advice: str = "") -> None:
        if self.faults:
            lines = "".join(f"\n  {fault}" for fault in self.faults)
            raise DataError(f"Correct or remove these, and try again:{lines}\n{advice}".strip())
