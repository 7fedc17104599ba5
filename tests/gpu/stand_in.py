"""A stand-in for CUDA on a CPU, so that every line that is written for a GPU gets executed.

Tensors stay in the CPU's memory, and their storages are marked. It refuses what CUDA refuses: mixed
devices, a generator of the wrong device, and waits during a capture. A graph records operators with
their tensors, and replays only those. Freeing one spoils the others of its stream, and a recurrent
layer moves its weights as cuDNN does. It cannot see races between streams, memory, which kernels
CUDA has, their rounding, or speed.
"""

import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import torch.backends.cudnn.rnn
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

CUDA = torch.device("cuda", 0)
MEMORY = 80 << 30

_WAITING = {"_linalg_eigh", "_linalg_svd", "_linalg_check_errors", "equal", "bincount"}
_READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "_local_scalar_dense"}
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def _is_marked(tensor):
    return getattr(_storage(tensor), "is_on_the_gpu", False)


def _mark(result, is_on_the_gpu=True):
    for tensor in _tensors(result):
        _storage(tensor).is_on_the_gpu = is_on_the_gpu
    return result


def _tensors(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += _tensors(*(value.values() if isinstance(value, dict) else value))
    return found


def _names_the_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


@contextmanager
def _unobserved():
    with torch.no_grad(), torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class StandIn:
    """`counts` has the "waits", and the "launches" outside graphs, with replays and copies."""

    def __init__(self):
        self.counts, self.graphs, self.allocations = Counter(), [], 0
        self.capturing, self.sync_mode, self.is_moving = None, 0, False
        self.makes_on_the_gpu = False
        """Where a tensor goes that is made from none, inside torch."""
        self.generator = torch.Generator()
        self.stream = self.default_stream = Stream()

    def wait(self, cause):
        if self.capturing:
            raise RuntimeError(f"CUDA error: operation not permitted when capturing ({cause})")
        self.counts["waits"] += 1
        if self.sync_mode == "error":
            raise RuntimeError(f"called a synchronizing CUDA operation ({cause})")
        if self.sync_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    @contextmanager
    def moving(self):
        before, self.is_moving = self.is_moving, True
        try:
            yield
        finally:
            self.is_moving = before

    def transfer(self):
        self.wait("a copy between the devices")
        self.counts["launches"] += 1

    def moved(self, tensor, to_the_gpu, dtype=None, copy=False):
        if _is_marked(tensor) == to_the_gpu:
            return tensor.to(dtype or tensor.dtype, copy=copy)
        self.transfer()
        self.allocations += to_the_gpu
        with self.moving():
            return _mark(tensor.to(dtype or tensor.dtype, copy=True), to_the_gpu)

    def run(self, operator, args, kwargs):
        """With the GPU's own global generator."""
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        with _unobserved():
            hosts = torch.get_rng_state()
            torch.set_rng_state(self.generator.get_state())
            result = operator(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)
        return result


class Stream:
    def __init__(self, device=None):
        self.workspace = object()  # of cuBLAS

    def wait_stream(self, other):
        pass

    def synchronize(self):
        pass


class Graph:
    def __init__(self, gpu):
        self._gpu, self.operations, self._before = gpu, [], {}
        self._stream = self._workspace = None
        gpu.graphs.append(SimpleNamespace(operations=self.operations))

    def __del__(self):
        """As `CUDAGraph::reset` does, also after a capture that failed."""
        if self._stream is not None:
            self._stream.workspace = object()

    def note(self, operator, args, kwargs):
        """Run an operator, so that the capture can go on, and remember how to undo that."""
        for storage in map(_storage, filter(_is_marked, _tensors(args, kwargs))):
            if storage._cdata not in self._before:
                self._before[storage._cdata] = storage, storage.clone()
        # A number on the host is copied into the graph.
        given = tree_map_only(
            Tensor, lambda one: one.detach() if _is_marked(one) else one.clone(), (args, kwargs)
        )
        result = self._gpu.run(operator, args, kwargs)
        for storage in map(_storage, _tensors(result)):
            self._before.setdefault(storage._cdata, (storage, None))
        self.operations.append((operator, *given, [one.detach() for one in _tensors(result)]))
        return result

    @contextmanager
    def capture(self, stream):
        gpu = self._gpu
        if stream is gpu.default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self._stream, self._workspace = stream, stream.workspace
        gpu.capturing, draws = self, gpu.generator.get_state()
        try:
            yield
        finally:
            gpu.capturing = None
            with _unobserved():
                gpu.generator.set_state(draws)
                for storage, before in self._before.values():
                    storage.fill_(255) if before is None else storage.copy_(before)

    def replay(self):
        if self._workspace is not self._stream.workspace:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        self._gpu.counts["launches"] += 1
        with _unobserved():
            for operator, args, kwargs, outputs in self.operations:
                results = _tensors(self._gpu.run(operator, args, kwargs))
                for output, result in zip(outputs, results, strict=True):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result)


class _Functions(TorchFunctionMode):
    """Python's side: what a tensor says of its device, and the calls that name one."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs = self._gpu, dict(kwargs or {})
        if getattr(function, "__name__", "") == "__get__":
            name = getattr(function.__self__, "__name__", "")
            is_ours = name in _PROPERTIES and _is_marked(args[0])
            return _PROPERTIES[name] if is_ours else function(*args)
        if function in (Tensor.cpu, Tensor.cuda):
            return gpu.moved(args[0], function is Tensor.cuda)
        if function is Tensor.to:
            return self._to(*args, **kwargs)
        if function is Tensor.__deepcopy__:
            with gpu.moving():
                return _mark(function(*args), _is_marked(args[0]))
        if function in (Tensor.numpy, Tensor.__array__) and _is_marked(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if function is Tensor.tolist and _is_marked(args[0]):
            gpu.transfer()
        if function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        has_device = kwargs.get("device") is not None
        is_wanted = _names_the_gpu(kwargs["device"]) if has_device else None
        if is_wanted:
            kwargs["device"] = "cpu"
        if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
            is_wanted = any(map(_is_marked, _tensors(args[0]))) if not has_device else is_wanted
            with gpu.moving():
                result = function(*args, **kwargs)
            return gpu.moved(result, is_wanted)
        before = gpu.makes_on_the_gpu
        gpu.makes_on_the_gpu = is_wanted or any(map(_is_marked, _tensors(args, kwargs)))
        try:
            result = function(*args, **kwargs)
        finally:
            gpu.makes_on_the_gpu = before
        return _mark(result, is_wanted) if has_device else result

    def _to(self, tensor, *args, copy=False, **kwargs):
        to_the_gpu, dtype = _is_marked(tensor), None
        for wish in (*args, *kwargs.values()):
            if isinstance(wish, Tensor):
                to_the_gpu, dtype = _is_marked(wish), wish.dtype
            elif isinstance(wish, torch.dtype):
                dtype = wish
            elif isinstance(wish, str | torch.device):
                to_the_gpu = _names_the_gpu(wish)
        return self._gpu.moved(tensor, to_the_gpu, dtype, copy)


class _Operators(TorchDispatchMode):
    """The kernels' side, below autograd and `vmap`."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs, name = self._gpu, kwargs or {}, operator.overloadpacket.__name__
        is_a_view = operator.is_view or torch.Tag.inplace_view in operator.tags
        if gpu.is_moving or is_a_view or name in ("_unsafe_view", "lift_fresh"):
            return operator(*args, **kwargs)
        tensors = _tensors(args, kwargs)
        on_host = [tensor for tensor in tensors if not _is_marked(tensor)]
        if not (len(on_host) < len(tensors) if tensors else gpu.makes_on_the_gpu):
            return operator(*args, **kwargs)
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if on_host and name == "copy_":
            gpu.transfer()
            return operator(*args, **kwargs)
        self._check(operator, name, tensors, on_host)
        if gpu.capturing and name not in _NO_KERNEL:
            with _unobserved():
                return _mark(gpu.capturing.note(operator, args, kwargs))
        gpu.counts["launches"] += _kernels(name, args)
        gpu.allocations += 1
        return _mark(gpu.run(operator, args, kwargs))

    def _check(self, operator, name, tensors, on_host):
        is_indexing = name in ("index", "index_put", "index_put_", "_index_put_impl_")
        if on_host and is_indexing and _is_marked(tensors[0]):
            self._gpu.transfer()
        elif any(one.dim() or (one is tensors[0] and name.endswith("_")) for one in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device ({operator})")
        if is_indexing:
            waits = any(index.dtype == torch.bool for index in tensors[1:])
        else:
            waits = name in _WAITING or not _READING.isdisjoint(operator.tags)
        if waits:
            self._gpu.wait(name)


def _kernels(name, args):
    """Lists take one only if their tensors are dense and of one type."""
    if name.startswith("_foreach_"):
        tensors = _tensors(args)
        is_fast = len({t.dtype for t in tensors}) == 1 and all(t.is_contiguous() for t in tensors)
        return 1 if is_fast else len(args[0])
    return name not in _NO_KERNEL


def _flatten_weights(weights, *sizes):
    """As `_cudnn_rnn_flatten_weight`: copy them to a new buffer, and point each at its part."""
    buffer = torch.cat([weight.flatten() for weight in weights])
    with torch._C._AutoDispatchBelowADInplaceOrView():  # as in a kernel, autograd sees none of it
        for weight, part in zip(weights, buffer.split([w.numel() for w in weights]), strict=True):
            weight.set_(part.view(weight.shape))


def _with_cudnn():
    """Just enough for `nn.RNNBase.flatten_parameters` to run as it does on a GPU."""
    return [
        mock.patch.object(torch.backends.cudnn, "is_acceptable", _is_marked),
        mock.patch.object(torch.backends.cudnn.rnn, "get_cudnn_mode", str),
        mock.patch.object(torch.cuda, "device_of", nullcontext),
        mock.patch.object(torch, "_use_cudnn_rnn_flatten_weight", return_value=True),
        mock.patch.object(torch, "_cudnn_rnn_flatten_weight", _flatten_weights),
    ]


@contextmanager
def stand_in():
    gpu, autocast = StandIn(), torch.autocast.__init__

    def is_ours():
        """torch's own modules would go on to its missing CUDA libraries."""
        return not sys._getframe(1).f_globals["__name__"].startswith("torch.")

    @contextmanager
    def on_stream(stream):
        with mock.patch.object(gpu, "stream", stream):
            yield

    def set_rng_state(state, device=None):
        gpu.generator.set_state(state)

    cuda = {
        **dict.fromkeys(["is_available", "is_initialized"], is_ours),
        **dict.fromkeys(["init", "empty_cache"], lambda: None),
        "device": nullcontext,
        "device_count": lambda: 1,
        "synchronize": lambda device=None: gpu.wait("synchronize"),
        "get_device_name": lambda device=None: "a stand-in for CUDA",
        "get_device_properties": lambda device: SimpleNamespace(total_memory=MEMORY),
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "memory_stats": lambda device: {"allocation.all.allocated": gpu.allocations},
        "is_bf16_supported": lambda including_emulation=True: True,
        "Stream": Stream,
        "stream": on_stream,
        "current_stream": lambda: gpu.stream,
        "CUDAGraph": lambda: Graph(gpu),
        "graph": lambda graph, stream: graph.capture(stream),
        "get_sync_debug_mode": lambda: gpu.sync_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_mode", mode),
        "manual_seed_all": gpu.generator.manual_seed,
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": set_rng_state,
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        for patch in _with_cudnn():
            stack.enter_context(patch)
        # The CPU's autocast takes the place of CUDA's.
        as_cpu = lambda self, device_type, *args, **kw: autocast(self, "cpu", *args, **kw)  # noqa: E731
        stack.enter_context(mock.patch.object(torch.autocast, "__init__", as_cpu))
        for name in ("is_autocast_enabled", "get_autocast_dtype"):
            of_cpu = lambda *kind, real=getattr(torch, name): real("cpu")  # noqa: E731, B008
            stack.enter_context(mock.patch.object(torch, name, of_cpu))
        stack.enter_context(_Functions(gpu))
        stack.enter_context(_Operators(gpu))
        yield gpu
