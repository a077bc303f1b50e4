"""The errors that a user can cause, and mend. Any other exception is a bug in kpuc."""


class UserError(Exception):
    """Something that kpuc was given is wrong. `cause` says what, and `remedy` what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class ModelError(UserError):
    """The model cannot be read, or holds something that the chip cannot run."""


class FitError(ModelError):
    """The model is sound, but needs more memory than the budget allows."""


class DataError(UserError):
    """A dataset, an input or a labels file cannot be used."""


class KmodelError(UserError):
    """A kmodel or its sidecar is damaged, or is of a kind that kpuc does not read."""


class OptionError(UserError):
    """An option has a value that makes no sense, alone or beside another."""


class HostError(UserError):
    """This computer lacks something: a package, a GPU adapter, disk space or a permission."""
