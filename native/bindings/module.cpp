#include <memory>

#include "bindings/bindings.h"
#include "io/file.h"
#include "platform/platform.h"
#include "system/buffer_pool.h"
#include "system/pages.h"
#include "system/thread_pool.h"

namespace ot {
namespace {

void TranslateReadError(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ReadError& error) {
    const nb::object errors = nb::module_::import_("onnxtransform._core.errors");
    const nb::object ours =
        errors.attr("unreadable")(nb::steal(PyUnicode_DecodeFSDefault(error.what())));
    PyErr_SetObject(ours.type().ptr(), ours.ptr());
  }
}

nb::ndarray<nb::numpy, uint8_t> NewPages(size_t bytes) {
  auto* pages = new Pages(std::max<size_t>(bytes, 1));
  const nb::capsule owner(pages, [](void* p) noexcept { delete static_cast<Pages*>(p); });
  return {pages->as<uint8_t>(), {bytes}, owner};
}

// Shared with the arrays that it has lent, which may outlive the Python object.
struct SharedPool {
  std::shared_ptr<BufferPool> pool = std::make_shared<BufferPool>();
};

nb::ndarray<nb::numpy, uint8_t> TakeBuffer(const SharedPool& shared, size_t bytes) {
  struct Loan {
    std::shared_ptr<BufferPool> pool;
    std::span<std::byte> buffer;
    ~Loan() { pool->Give(buffer); }
  };
  auto* loan = new Loan{shared.pool, shared.pool->Take(bytes)};
  const nb::capsule owner(loan, [](void* p) noexcept { delete static_cast<Loan*>(p); });
  return {loan->buffer.data(), {bytes}, owner};
}

}  // namespace
}  // namespace ot

NB_MODULE(_native, module) {
  using namespace ot;
  // A forked child leaks what it inherited, on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(TranslateReadError);

  module.def("pages", NewPages, "nbytes"_a);
  module.def("trim_heap", platform::TrimHeap, "top_bytes"_a = 0, WithoutGil());
  nb::class_<SharedPool>(module, "BufferPool")
      .def(nb::init<>())
      .def("take", TakeBuffer, "nbytes"_a)
      .def(
          "set_limit", [](const SharedPool& self, size_t bytes) { self.pool->SetLimit(bytes); },
          "nbytes"_a)
      .def_prop_ro("nbytes", [](const SharedPool& self) { return self.pool->bytes(); });
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<size_t>(), "threads"_a)
      .def("cancel", &ThreadPool::Cancel);

  BindDense(module);
  BindDicts(module);
  BindFeatures(module);
  BindIo(module);
  BindOps(module);
  BindPack(module);
  BindTokens(module);
  BindTrees(module);
  BindShap(module);
  BindRows(module);
}
