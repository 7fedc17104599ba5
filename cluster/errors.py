"""The error for a sweep that had to stop through no fault of its input."""


class SweepError(RuntimeError):
    """The machine could not go on: a full disk, or a Ray that died. What was stored is whole."""


class OutOfTimeError(SweepError):
    """The time that was allowed is up, and the running runs have been saved."""


def cannot_write(error: OSError) -> SweepError:
    where = f" {error.filename}" if error.filename else " the results"
    return SweepError(
        f"Cannot write{where}: {error.strerror or error}. What was stored is whole. "
        "Make room, or move the results folder to a writable disk, then run the same command again."
    )
