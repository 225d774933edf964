from croupier.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Ticket(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: bytes
    def __init__(self, value: _Optional[bytes] = ...) -> None: ...

class PageRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class UploadDatasetRequest(_message.Message):
    __slots__ = ("header", "rows", "block")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    header: DatasetHeader
    rows: _containers.RepeatedCompositeFieldContainer[_data_pb2.Row]
    block: _data_pb2.RowBlock
    def __init__(self, header: _Optional[_Union[DatasetHeader, _Mapping]] = ..., rows: _Optional[_Iterable[_Union[_data_pb2.Row, _Mapping]]] = ..., block: _Optional[_Union[_data_pb2.RowBlock, _Mapping]] = ...) -> None: ...

class DatasetHeader(_message.Message):
    __slots__ = ("row_shape", "label_names", "sparse", "scaled", "encoding_json", "expected_bytes")
    ROW_SHAPE_FIELD_NUMBER: _ClassVar[int]
    LABEL_NAMES_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    SCALED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_JSON_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    row_shape: _containers.RepeatedScalarFieldContainer[int]
    label_names: _containers.RepeatedScalarFieldContainer[str]
    sparse: bool
    scaled: bool
    encoding_json: str
    expected_bytes: int
    def __init__(self, row_shape: _Optional[_Iterable[int]] = ..., label_names: _Optional[_Iterable[str]] = ..., sparse: _Optional[bool] = ..., scaled: _Optional[bool] = ..., encoding_json: _Optional[str] = ..., expected_bytes: _Optional[int] = ...) -> None: ...

class DatasetId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Dataset(_message.Message):
    __slots__ = ("id", "rows", "features", "bytes", "last_used")
    ID_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    LAST_USED_FIELD_NUMBER: _ClassVar[int]
    id: str
    rows: int
    features: int
    bytes: int
    last_used: float
    def __init__(self, id: _Optional[str] = ..., rows: _Optional[int] = ..., features: _Optional[int] = ..., bytes: _Optional[int] = ..., last_used: _Optional[float] = ...) -> None: ...

class DatasetPage(_message.Message):
    __slots__ = ("datasets", "next_page_token")
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    datasets: _containers.RepeatedCompositeFieldContainer[Dataset]
    next_page_token: str
    def __init__(self, datasets: _Optional[_Iterable[_Union[Dataset, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Attachment(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class UploadName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: int
    def __init__(self, messages: _Optional[int] = ...) -> None: ...

class JobSpec(_message.Message):
    __slots__ = ("model", "task", "intercept", "l2", "scale", "order", "shards", "batch_size", "epochs", "seed", "optimizer", "momentum", "clip", "lr", "schedule", "average", "eval_every", "threads", "record_order", "init", "sequences", "reference", "local_steps", "outer_lr", "outer_momentum", "compress", "warmup", "eval_rows", "set", "class_weight", "patience", "keep_best", "select_by", "cutoffs", "l1")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    L2_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_FIELD_NUMBER: _ClassVar[int]
    EVAL_EVERY_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    RECORD_ORDER_FIELD_NUMBER: _ClassVar[int]
    INIT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    LOCAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    OUTER_LR_FIELD_NUMBER: _ClassVar[int]
    OUTER_MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    WARMUP_FIELD_NUMBER: _ClassVar[int]
    EVAL_ROWS_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    KEEP_BEST_FIELD_NUMBER: _ClassVar[int]
    SELECT_BY_FIELD_NUMBER: _ClassVar[int]
    CUTOFFS_FIELD_NUMBER: _ClassVar[int]
    L1_FIELD_NUMBER: _ClassVar[int]
    model: str
    task: str
    intercept: bool
    l2: float
    scale: str
    order: str
    shards: int
    batch_size: int
    epochs: int
    seed: int
    optimizer: str
    momentum: float
    clip: float
    lr: float
    schedule: str
    average: bool
    eval_every: int
    threads: int
    record_order: bool
    init: str
    sequences: str
    reference: str
    local_steps: str
    outer_lr: float
    outer_momentum: float
    compress: str
    warmup: int
    eval_rows: int
    set: str
    class_weight: str
    patience: int
    keep_best: bool
    select_by: str
    cutoffs: str
    l1: float
    def __init__(self, model: _Optional[str] = ..., task: _Optional[str] = ..., intercept: _Optional[bool] = ..., l2: _Optional[float] = ..., scale: _Optional[str] = ..., order: _Optional[str] = ..., shards: _Optional[int] = ..., batch_size: _Optional[int] = ..., epochs: _Optional[int] = ..., seed: _Optional[int] = ..., optimizer: _Optional[str] = ..., momentum: _Optional[float] = ..., clip: _Optional[float] = ..., lr: _Optional[float] = ..., schedule: _Optional[str] = ..., average: _Optional[bool] = ..., eval_every: _Optional[int] = ..., threads: _Optional[int] = ..., record_order: _Optional[bool] = ..., init: _Optional[str] = ..., sequences: _Optional[str] = ..., reference: _Optional[str] = ..., local_steps: _Optional[str] = ..., outer_lr: _Optional[float] = ..., outer_momentum: _Optional[float] = ..., compress: _Optional[str] = ..., warmup: _Optional[int] = ..., eval_rows: _Optional[int] = ..., set: _Optional[str] = ..., class_weight: _Optional[str] = ..., patience: _Optional[int] = ..., keep_best: _Optional[bool] = ..., select_by: _Optional[str] = ..., cutoffs: _Optional[str] = ..., l1: _Optional[float] = ...) -> None: ...

class CreateJobRequest(_message.Message):
    __slots__ = ("dataset", "test_dataset", "spec", "name", "spread", "validation_dataset", "audit", "one_arithmetic", "data_name")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    TEST_DATASET_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_DATASET_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    ONE_ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    DATA_NAME_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    test_dataset: str
    spec: JobSpec
    name: str
    spread: str
    validation_dataset: str
    audit: float
    one_arithmetic: bool
    data_name: str
    def __init__(self, dataset: _Optional[str] = ..., test_dataset: _Optional[str] = ..., spec: _Optional[_Union[JobSpec, _Mapping]] = ..., name: _Optional[str] = ..., spread: _Optional[str] = ..., validation_dataset: _Optional[str] = ..., audit: _Optional[float] = ..., one_arithmetic: _Optional[bool] = ..., data_name: _Optional[str] = ...) -> None: ...

class JobName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("name", "state", "reason", "storage_error", "spec", "notes", "dataset", "test_dataset", "rows", "features", "labels", "step", "steps", "steps_per_epoch", "loss", "metrics", "train_seconds", "created", "weights_sha256", "pace", "cause", "spread", "leased", "spreading", "model_notes", "validation_dataset", "ending", "warnings", "audit", "one_arithmetic", "data_name")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Job.State]
        WAITING: _ClassVar[Job.State]
        RUNNING: _ClassVar[Job.State]
        SUCCEEDED: _ClassVar[Job.State]
        FAILED: _ClassVar[Job.State]
        CANCELLED: _ClassVar[Job.State]
    STATE_UNSPECIFIED: Job.State
    WAITING: Job.State
    RUNNING: Job.State
    SUCCEEDED: Job.State
    FAILED: Job.State
    CANCELLED: Job.State
    class Cause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CAUSE_UNSPECIFIED: _ClassVar[Job.Cause]
        DIVERGED: _ClassVar[Job.Cause]
        NO_ABLE_WORKER: _ClassVar[Job.Cause]
        UPLOAD_LOST: _ClassVar[Job.Cause]
    CAUSE_UNSPECIFIED: Job.Cause
    DIVERGED: Job.Cause
    NO_ABLE_WORKER: Job.Cause
    UPLOAD_LOST: Job.Cause
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STORAGE_ERROR_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    TEST_DATASET_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    TRAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_SHA256_FIELD_NUMBER: _ClassVar[int]
    PACE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    SPREAD_FIELD_NUMBER: _ClassVar[int]
    LEASED_FIELD_NUMBER: _ClassVar[int]
    SPREADING_FIELD_NUMBER: _ClassVar[int]
    MODEL_NOTES_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_DATASET_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    ONE_ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    DATA_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: Job.State
    reason: str
    storage_error: str
    spec: JobSpec
    notes: _containers.RepeatedScalarFieldContainer[str]
    dataset: str
    test_dataset: str
    rows: int
    features: int
    labels: _containers.RepeatedScalarFieldContainer[str]
    step: int
    steps: int
    steps_per_epoch: int
    loss: float
    metrics: Metrics
    train_seconds: float
    created: float
    weights_sha256: str
    pace: Pace
    cause: Job.Cause
    spread: str
    leased: bool
    spreading: str
    model_notes: _containers.RepeatedScalarFieldContainer[str]
    validation_dataset: str
    ending: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    audit: float
    one_arithmetic: bool
    data_name: str
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[Job.State, str]] = ..., reason: _Optional[str] = ..., storage_error: _Optional[str] = ..., spec: _Optional[_Union[JobSpec, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., dataset: _Optional[str] = ..., test_dataset: _Optional[str] = ..., rows: _Optional[int] = ..., features: _Optional[int] = ..., labels: _Optional[_Iterable[str]] = ..., step: _Optional[int] = ..., steps: _Optional[int] = ..., steps_per_epoch: _Optional[int] = ..., loss: _Optional[float] = ..., metrics: _Optional[_Union[Metrics, _Mapping]] = ..., train_seconds: _Optional[float] = ..., created: _Optional[float] = ..., weights_sha256: _Optional[str] = ..., pace: _Optional[_Union[Pace, _Mapping]] = ..., cause: _Optional[_Union[Job.Cause, str]] = ..., spread: _Optional[str] = ..., leased: _Optional[bool] = ..., spreading: _Optional[str] = ..., model_notes: _Optional[_Iterable[str]] = ..., validation_dataset: _Optional[str] = ..., ending: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., audit: _Optional[float] = ..., one_arithmetic: _Optional[bool] = ..., data_name: _Optional[str] = ...) -> None: ...

class Pace(_message.Message):
    __slots__ = ("steps_per_second", "seconds_left", "step_time", "diagnosis", "stalled")
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    STEP_TIME_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSIS_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    steps_per_second: float
    seconds_left: float
    step_time: StepTime
    diagnosis: str
    stalled: bool
    def __init__(self, steps_per_second: _Optional[float] = ..., seconds_left: _Optional[float] = ..., step_time: _Optional[_Union[StepTime, _Mapping]] = ..., diagnosis: _Optional[str] = ..., stalled: _Optional[bool] = ...) -> None: ...

class StepTime(_message.Message):
    __slots__ = ("computing", "transfer", "waiting", "updating")
    COMPUTING_FIELD_NUMBER: _ClassVar[int]
    TRANSFER_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    UPDATING_FIELD_NUMBER: _ClassVar[int]
    computing: float
    transfer: float
    waiting: float
    updating: float
    def __init__(self, computing: _Optional[float] = ..., transfer: _Optional[float] = ..., waiting: _Optional[float] = ..., updating: _Optional[float] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("values",)
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.ScalarMap[str, float]
    def __init__(self, values: _Optional[_Mapping[str, float]] = ...) -> None: ...

class JobPage(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("name", "after_step")
    NAME_FIELD_NUMBER: _ClassVar[int]
    AFTER_STEP_FIELD_NUMBER: _ClassVar[int]
    name: str
    after_step: int
    def __init__(self, name: _Optional[str] = ..., after_step: _Optional[int] = ...) -> None: ...

class JobUpdate(_message.Message):
    __slots__ = ("job", "metrics", "events", "shares")
    JOB_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    job: Job
    metrics: _containers.RepeatedCompositeFieldContainer[Metrics]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    shares: _containers.RepeatedCompositeFieldContainer[Share]
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., metrics: _Optional[_Iterable[_Union[Metrics, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., shares: _Optional[_Iterable[_Union[Share, _Mapping]]] = ...) -> None: ...

class Share(_message.Message):
    __slots__ = ("worker", "shards", "reason", "answer_seconds", "arithmetic")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ANSWER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    worker: str
    shards: _containers.RepeatedScalarFieldContainer[int]
    reason: str
    answer_seconds: float
    arithmetic: str
    def __init__(self, worker: _Optional[str] = ..., shards: _Optional[_Iterable[int]] = ..., reason: _Optional[str] = ..., answer_seconds: _Optional[float] = ..., arithmetic: _Optional[str] = ...) -> None: ...

class FetchFileRequest(_message.Message):
    __slots__ = ("name", "file", "offset", "received_sha256")
    class File(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MODEL: _ClassVar[FetchFileRequest.File]
        STATE: _ClassVar[FetchFileRequest.File]
        REPORT: _ClassVar[FetchFileRequest.File]
    MODEL: FetchFileRequest.File
    STATE: FetchFileRequest.File
    REPORT: FetchFileRequest.File
    NAME_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_SHA256_FIELD_NUMBER: _ClassVar[int]
    name: str
    file: FetchFileRequest.File
    offset: int
    received_sha256: bytes
    def __init__(self, name: _Optional[str] = ..., file: _Optional[_Union[FetchFileRequest.File, str]] = ..., offset: _Optional[int] = ..., received_sha256: _Optional[bytes] = ...) -> None: ...

class WeightsPiece(_message.Message):
    __slots__ = ("name", "shape", "values", "step")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    step: int
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ..., step: _Optional[int] = ...) -> None: ...

class Worker(_message.Message):
    __slots__ = ("id", "name", "environment", "shared_memory", "holdings", "tasks", "arithmetic")
    class Holding(_message.Message):
        __slots__ = ("job", "shards", "reason", "answer_seconds", "arithmetic")
        JOB_FIELD_NUMBER: _ClassVar[int]
        SHARDS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        ANSWER_SECONDS_FIELD_NUMBER: _ClassVar[int]
        ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
        job: str
        shards: _containers.RepeatedScalarFieldContainer[int]
        reason: str
        answer_seconds: float
        arithmetic: str
        def __init__(self, job: _Optional[str] = ..., shards: _Optional[_Iterable[int]] = ..., reason: _Optional[str] = ..., answer_seconds: _Optional[float] = ..., arithmetic: _Optional[str] = ...) -> None: ...
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    HOLDINGS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    ARITHMETIC_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    environment: _containers.ScalarMap[str, str]
    shared_memory: bool
    holdings: _containers.RepeatedCompositeFieldContainer[Worker.Holding]
    tasks: int
    arithmetic: str
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., environment: _Optional[_Mapping[str, str]] = ..., shared_memory: _Optional[bool] = ..., holdings: _Optional[_Iterable[_Union[Worker.Holding, _Mapping]]] = ..., tasks: _Optional[int] = ..., arithmetic: _Optional[str] = ...) -> None: ...

class WorkerPage(_message.Message):
    __slots__ = ("workers", "next_page_token")
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    workers: _containers.RepeatedCompositeFieldContainer[Worker]
    next_page_token: str
    def __init__(self, workers: _Optional[_Iterable[_Union[Worker, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("job", "limit")
    JOB_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    job: str
    limit: int
    def __init__(self, job: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("number", "time", "kind", "text", "job", "worker", "step_time")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    STEP_TIME_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: float
    kind: str
    text: str
    job: str
    worker: str
    step_time: StepTime
    def __init__(self, number: _Optional[int] = ..., time: _Optional[float] = ..., kind: _Optional[str] = ..., text: _Optional[str] = ..., job: _Optional[str] = ..., worker: _Optional[str] = ..., step_time: _Optional[_Union[StepTime, _Mapping]] = ...) -> None: ...

class EventList(_message.Message):
    __slots__ = ("events",)
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...
