// A PrivateUse1 device on host memory: real storages, and autograd's real thread for each device.
// Only memory and views are implemented here. Every other operator falls back on the CPU's.

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <malloc.h>
#include <torch/library.h>

#include <mutex>

using namespace at;
using std::optional;

namespace {

constexpr auto kType = DeviceType::PrivateUse1;
const Device kDevice(kType, 0);
const DispatchKeySet kKeys(DispatchKey::PrivateUse1);

std::mutex counting;
int64_t in_use = 0, peak = 0;

void count(void* data, int sign) {
  std::lock_guard lock(counting);
  in_use += sign * static_cast<int64_t>(malloc_usable_size(data));
  peak = std::max(peak, in_use);
}

void release(void* data) {
  count(data, -1);
  free(data);
}

// The most bytes in use at once since the last call.
int64_t take_peak() {
  std::lock_guard lock(counting);
  return std::exchange(peak, in_use);
}

struct HostAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* data = bytes ? calloc(bytes, 1) : nullptr;
    count(data, 1);
    return {data, data, &release, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { memcpy(to, from, bytes); }
} allocator;

struct Guard : c10::impl::NoOpDeviceGuardImpl<kType> {
  Device getDevice() const override { return kDevice; }
  Device exchangeDevice(Device) const override { return kDevice; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, kDevice); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};

struct Hooks : PrivateUse1HooksInterface {
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool isPinnedPtr(const void*) const override { return false; }
};

// A CPU tensor on the same memory.
Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  auto options = TensorOptions(tensor.scalar_type()).device(kCPU);
  auto host = from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), options);
  host._set_conj(tensor.is_conj());
  host._set_neg(tensor.is_neg());
  return host;
}

Tensor allocate(IntArrayRef size, optional<ScalarType> type, optional<Layout>, optional<Device>,
                optional<bool>, optional<MemoryFormat> format) {
  return at::detail::empty_generic(size, &allocator, kKeys, c10::dtype_or_default(type), format);
}

Tensor allocate_strided(IntArrayRef size, IntArrayRef stride, optional<ScalarType> type, optional<Layout>,
                        optional<Device>, optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &allocator, kKeys, c10::dtype_or_default(type));
}

const Tensor& resize(const Tensor& tensor, IntArrayRef size, optional<MemoryFormat>) {
  if (tensor.sizes() == size) return tensor;
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  const Storage& storage = tensor.storage();
  size_t needed = (tensor.numel() + tensor.storage_offset()) * tensor.itemsize();
  if (needed > storage.nbytes()) {
    auto grown = allocator.allocate(needed);
    if (storage.nbytes()) memcpy(grown.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(grown));
    storage.set_nbytes(needed);
  }
  return tensor;
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool) {
  if (to.numel()) on_host(to).copy_(on_host(from));
  return to;
}

Tensor copy_from_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, resize(to, from.sizes(), {}), false);
}

Tensor& set_storage(Tensor& tensor, Storage storage) { return native::set_(tensor, storage); }

Tensor& set_storage_at(Tensor& tensor, Storage storage, int64_t offset, IntArrayRef size, IntArrayRef stride) {
  auto* impl = tensor.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(storage);
  impl->set_storage_offset(offset);
  if (stride.empty()) {
    impl->set_sizes_contiguous(size);
  } else {
    impl->set_sizes_and_strides(size, stride);
  }
  return tensor;
}

void on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) { native::cpu_fallback(op, stack); }

const bool hooked = (RegisterPrivateUse1HooksInterface(new Hooks), true);

}  // namespace

REGISTER_ALLOCATOR(kType, &allocator);
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

TORCH_LIBRARY(simulated, m) { m.def("take_peak", take_peak); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", allocate);
  m.impl("empty_strided", allocate_strided);
  m.impl("resize_", resize);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("set_.source_Storage", set_storage);
  m.impl("set_.source_Storage_storage_offset", set_storage_at);
  m.impl("set_.source_Tensor", native::set_tensor_);
  m.impl("is_set_to", native::is_set_to);
  m.impl("as_strided", native::as_strided_tensorimpl);
  m.impl("view", native::view);
  m.impl("_reshape_alias", native::_reshape_alias);
  m.impl("unfold", native::unfold);
  m.impl("view_as_real", native::view_as_real);
  m.impl("view_as_complex", native::view_as_complex);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<&on_cpu>()); }
