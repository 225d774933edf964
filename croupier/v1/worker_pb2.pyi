from croupier.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ToWorker(_message.Message):
    __slots__ = ("kind", "job", "ticket", "step", "nodes", "backup", "shared", "payload", "weights_length", "relative", "lease_steps", "text", "padding", "payload_bytes", "weights", "pushes", "probe", "datasets_fd", "worker", "data_bytes", "user_code")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MORE: _ClassVar[ToWorker.Kind]
        WELCOME: _ClassVar[ToWorker.Kind]
        OPEN: _ClassVar[ToWorker.Kind]
        CLOSE: _ClassVar[ToWorker.Kind]
        INITIALISE: _ClassVar[ToWorker.Kind]
        PREPARE: _ClassVar[ToWorker.Kind]
        GRADIENT: _ClassVar[ToWorker.Kind]
        EVALUATE: _ClassVar[ToWorker.Kind]
        LEASE: _ClassVar[ToWorker.Kind]
        SUMMARISE: _ClassVar[ToWorker.Kind]
    MORE: ToWorker.Kind
    WELCOME: ToWorker.Kind
    OPEN: ToWorker.Kind
    CLOSE: ToWorker.Kind
    INITIALISE: ToWorker.Kind
    PREPARE: ToWorker.Kind
    GRADIENT: ToWorker.Kind
    EVALUATE: ToWorker.Kind
    LEASE: ToWorker.Kind
    SUMMARISE: ToWorker.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_LENGTH_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_FIELD_NUMBER: _ClassVar[int]
    LEASE_STEPS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    PUSHES_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    DATASETS_FD_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    DATA_BYTES_FIELD_NUMBER: _ClassVar[int]
    USER_CODE_FIELD_NUMBER: _ClassVar[int]
    kind: ToWorker.Kind
    job: int
    ticket: int
    step: int
    nodes: _containers.RepeatedScalarFieldContainer[int]
    backup: bool
    shared: bool
    payload: bytes
    weights_length: int
    relative: bool
    lease_steps: int
    text: str
    padding: bytes
    payload_bytes: int
    weights: Segment
    pushes: Segment
    probe: Segment
    datasets_fd: int
    worker: int
    data_bytes: _containers.RepeatedScalarFieldContainer[int]
    user_code: bool
    def __init__(self, kind: _Optional[_Union[ToWorker.Kind, str]] = ..., job: _Optional[int] = ..., ticket: _Optional[int] = ..., step: _Optional[int] = ..., nodes: _Optional[_Iterable[int]] = ..., backup: _Optional[bool] = ..., shared: _Optional[bool] = ..., payload: _Optional[bytes] = ..., weights_length: _Optional[int] = ..., relative: _Optional[bool] = ..., lease_steps: _Optional[int] = ..., text: _Optional[str] = ..., padding: _Optional[bytes] = ..., payload_bytes: _Optional[int] = ..., weights: _Optional[_Union[Segment, _Mapping]] = ..., pushes: _Optional[_Union[Segment, _Mapping]] = ..., probe: _Optional[_Union[Segment, _Mapping]] = ..., datasets_fd: _Optional[int] = ..., worker: _Optional[int] = ..., data_bytes: _Optional[_Iterable[int]] = ..., user_code: _Optional[bool] = ...) -> None: ...

class FromWorker(_message.Message):
    __slots__ = ("kind", "job", "ticket", "payload", "padding", "payload_bytes", "loss", "compute_seconds", "ranked", "decay", "step_seconds", "evaluation_seconds", "stopped_short", "task", "has_next_indices", "text", "hello", "ready", "crash", "masters_rows_damaged")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MORE: _ClassVar[FromWorker.Kind]
        HELLO: _ClassVar[FromWorker.Kind]
        READY: _ClassVar[FromWorker.Kind]
        UNABLE: _ClassVar[FromWorker.Kind]
        BROKEN: _ClassVar[FromWorker.Kind]
        ANSWER: _ClassVar[FromWorker.Kind]
        ERROR: _ClassVar[FromWorker.Kind]
        UNLOADED: _ClassVar[FromWorker.Kind]
    MORE: FromWorker.Kind
    HELLO: FromWorker.Kind
    READY: FromWorker.Kind
    UNABLE: FromWorker.Kind
    BROKEN: FromWorker.Kind
    ANSWER: FromWorker.Kind
    ERROR: FromWorker.Kind
    UNLOADED: FromWorker.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RANKED_FIELD_NUMBER: _ClassVar[int]
    DECAY_FIELD_NUMBER: _ClassVar[int]
    STEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STOPPED_SHORT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HAS_NEXT_INDICES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    HELLO_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    CRASH_FIELD_NUMBER: _ClassVar[int]
    MASTERS_ROWS_DAMAGED_FIELD_NUMBER: _ClassVar[int]
    kind: FromWorker.Kind
    job: int
    ticket: int
    payload: bytes
    padding: bytes
    payload_bytes: int
    loss: float
    compute_seconds: float
    ranked: _containers.RepeatedScalarFieldContainer[int]
    decay: _containers.RepeatedScalarFieldContainer[float]
    step_seconds: float
    evaluation_seconds: float
    stopped_short: bool
    task: ToWorker.Kind
    has_next_indices: bool
    text: str
    hello: Hello
    ready: Ready
    crash: Crash
    masters_rows_damaged: bool
    def __init__(self, kind: _Optional[_Union[FromWorker.Kind, str]] = ..., job: _Optional[int] = ..., ticket: _Optional[int] = ..., payload: _Optional[bytes] = ..., padding: _Optional[bytes] = ..., payload_bytes: _Optional[int] = ..., loss: _Optional[float] = ..., compute_seconds: _Optional[float] = ..., ranked: _Optional[_Iterable[int]] = ..., decay: _Optional[_Iterable[float]] = ..., step_seconds: _Optional[float] = ..., evaluation_seconds: _Optional[float] = ..., stopped_short: _Optional[bool] = ..., task: _Optional[_Union[ToWorker.Kind, str]] = ..., has_next_indices: _Optional[bool] = ..., text: _Optional[str] = ..., hello: _Optional[_Union[Hello, _Mapping]] = ..., ready: _Optional[_Union[Ready, _Mapping]] = ..., crash: _Optional[_Union[Crash, _Mapping]] = ..., masters_rows_damaged: _Optional[bool] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "name", "environment", "crash", "instance", "job_process")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    CRASH_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    JOB_PROCESS_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    name: str
    environment: _containers.ScalarMap[str, str]
    crash: Crash
    instance: int
    job_process: JobProcess
    def __init__(self, protocol: _Optional[int] = ..., name: _Optional[str] = ..., environment: _Optional[_Mapping[str, str]] = ..., crash: _Optional[_Union[Crash, _Mapping]] = ..., instance: _Optional[int] = ..., job_process: _Optional[_Union[JobProcess, _Mapping]] = ...) -> None: ...

class JobProcess(_message.Message):
    __slots__ = ("worker", "job", "ticket")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    worker: int
    job: int
    ticket: int
    def __init__(self, worker: _Optional[int] = ..., job: _Optional[int] = ..., ticket: _Optional[int] = ...) -> None: ...

class Crash(_message.Message):
    __slots__ = ("job", "kind", "step", "shard", "cause", "inconclusive")
    JOB_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    INCONCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    job: int
    kind: ToWorker.Kind
    step: int
    shard: int
    cause: str
    inconclusive: bool
    def __init__(self, job: _Optional[int] = ..., kind: _Optional[_Union[ToWorker.Kind, str]] = ..., step: _Optional[int] = ..., shard: _Optional[int] = ..., cause: _Optional[str] = ..., inconclusive: _Optional[bool] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("shared_memory", "holds_all_rows", "model_version", "libraries", "model_bytes", "digests", "arithmetic")
    class LibrariesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class DigestsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    HOLDS_ALL_ROWS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    LIBRARIES_FIELD_NUMBER: _ClassVar[int]
    MODEL_BYTES_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    shared_memory: bool
    holds_all_rows: bool
    model_version: str
    libraries: _containers.ScalarMap[str, str]
    model_bytes: int
    digests: _containers.ScalarMap[str, str]
    arithmetic: str
    def __init__(self, shared_memory: _Optional[bool] = ..., holds_all_rows: _Optional[bool] = ..., model_version: _Optional[str] = ..., libraries: _Optional[_Mapping[str, str]] = ..., model_bytes: _Optional[int] = ..., digests: _Optional[_Mapping[str, str]] = ..., arithmetic: _Optional[str] = ...) -> None: ...

class Presence(_message.Message):
    __slots__ = ("instance", "stopping")
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    instance: int
    stopping: bool
    def __init__(self, instance: _Optional[int] = ..., stopping: _Optional[bool] = ...) -> None: ...

class Noted(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Segment(_message.Message):
    __slots__ = ("pid", "fd", "nonce")
    PID_FIELD_NUMBER: _ClassVar[int]
    FD_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    pid: int
    fd: int
    nonce: bytes
    def __init__(self, pid: _Optional[int] = ..., fd: _Optional[int] = ..., nonce: _Optional[bytes] = ...) -> None: ...

class JobHandle(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: int
    def __init__(self, job: _Optional[int] = ...) -> None: ...

class FetchRowsRequest(_message.Message):
    __slots__ = ("job", "split", "rows")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    job: int
    split: int
    rows: bytes
    def __init__(self, job: _Optional[int] = ..., split: _Optional[int] = ..., rows: _Optional[bytes] = ...) -> None: ...

class FetchSequenceRequest(_message.Message):
    __slots__ = ("job", "epoch")
    JOB_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    job: int
    epoch: int
    def __init__(self, job: _Optional[int] = ..., epoch: _Optional[int] = ...) -> None: ...
