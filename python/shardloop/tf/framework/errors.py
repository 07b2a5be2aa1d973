"""`tf.errors`: what a run, or work on a file, raises."""

from typing import Any, ClassVar

from shardloop.exports import export

_by_code: dict[int, type["OpError"]] = {}


@export("errors.OpError", v1=["OpError"])
class OpError(Exception):
    """The base of the errors that have one of TensorFlow's codes."""

    _code: ClassVar[int | None] = None

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        super().__init__(node_def, op, message, *args)
        self.node_def = node_def
        self.op = op
        self.message = message
        self.error_code = args[0] if self._code is None and args else self._code

    def __init_subclass__(cls, code: int | None = None, label: str = "") -> None:
        if code is not None:
            cls._code = code
            _by_code[code] = export(f"errors.{cls.__name__}")(cls)
            export(f"errors.{label}")(code)

    def __str__(self) -> str:
        return str(self.message)


class CancelledError(OpError, code=1, label="CANCELLED"):
    """The run was stopped, or its session closed."""


class UnknownError(OpError, code=2, label="UNKNOWN"):
    """A failure of no other kind."""


class InvalidArgumentError(OpError, code=3, label="INVALID_ARGUMENT"):
    """A feed is missing, or an op cannot take its inputs."""


class DeadlineExceededError(OpError, code=4, label="DEADLINE_EXCEEDED"):
    """The time allowed ran out."""


class NotFoundError(OpError, code=5, label="NOT_FOUND"):
    """A file or other named thing does not exist."""


class AlreadyExistsError(OpError, code=6, label="ALREADY_EXISTS"):
    """What was to be created is there already."""


class PermissionDeniedError(OpError, code=7, label="PERMISSION_DENIED"):
    """The process may not do this."""


class ResourceExhaustedError(OpError, code=8, label="RESOURCE_EXHAUSTED"):
    """Memory or disk space ran out."""


class FailedPreconditionError(OpError, code=9, label="FAILED_PRECONDITION"):
    """Something had to happen first, such as initialising a variable."""


class AbortedError(OpError, code=10, label="ABORTED"):
    """Other work got in the way."""


class OutOfRangeError(OpError, code=11, label="OUT_OF_RANGE"):
    """The input has ended."""


class UnimplementedError(OpError, code=12, label="UNIMPLEMENTED"):
    """Shardloop cannot do this."""


class InternalError(OpError, code=13, label="INTERNAL"):
    """A bug in Shardloop."""


class UnavailableError(OpError, code=14, label="UNAVAILABLE"):
    """A server cannot be reached."""


class DataLossError(OpError, code=15, label="DATA_LOSS"):
    """A file is corrupt or cut short."""


class UnauthenticatedError(OpError, code=16, label="UNAUTHENTICATED"):
    """Credentials are missing."""


export("errors.OK")(0)


@export("errors.OperatorNotAllowedInGraphError")
class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a tensor, which has none until a run."""


class PythonLoopError(OperatorNotAllowedInGraphError):
    """A `for` loop needs values that a trace lacks. A `tf.function` then runs op by op."""


@export("python.framework.errors.InaccessibleTensorError")
class InaccessibleTensorError(ValueError):
    """Something inside a branch, loop or replica was fetched."""


@export(v1=["errors.exception_type_from_error_code"])
def exception_type_from_error_code(error_code: int) -> type[OpError]:
    return _by_code[error_code]


@export(v1=["errors.error_code_from_exception_type"])
def error_code_from_exception_type(cls: type[OpError]) -> int | None:
    return cls._code
