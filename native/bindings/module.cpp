#include "bindings/bindings.h"
#include "io/file.h"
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

}  // namespace
}  // namespace ot

NB_MODULE(_native, module) {
  using namespace ot;
  // A forked child leaks what it inherited, on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(TranslateReadError);

  module.def("pages", NewPages, "nbytes"_a);
  module.def("trim_heap", TrimHeap, WithoutGil());
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<size_t>(), "threads"_a)
      .def("cancel", &ThreadPool::Cancel);

  BindIo(module);
  BindOps(module);
  BindPack(module);
}
