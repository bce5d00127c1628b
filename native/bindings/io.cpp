#include "bindings/bindings.h"
#include "io/attributes.h"
#include "io/file.h"
#include "io/model_walker.h"
#include "io/read_ahead.h"

namespace ot {

void BindIo(nb::module_& module) {
  nb::class_<File>(module, "File")
      .def_static(
          "open",
          [](const nb::bytes& path, bool keep_open) {
            return new File(std::string(path.c_str(), path.size()), keep_open);
          },
          "path"_a, "keep_open"_a = true)
      .def_static(
          "of_bytes",
          [](const nb::bytes& data) {
            return new File("<bytes>", static_cast<const std::byte*>(data.data()), data.size());
          },
          "data"_a, nb::keep_alive<0, 1>())
      .def_prop_ro("size", &File::size)
      .def_prop_ro("bytes_read", &File::bytes_read)
      .def_prop_ro("seconds_reading", &File::seconds_reading)
      .def("begin_use", &File::BeginUse)
      .def("end_use", &File::EndUse)
      .def("changed", &File::Changed)
      .def("status_time", &File::StatusTime)
      .def("check_range", &File::CheckRange, "offset"_a, "length"_a)
      .def(
          "read",
          [](const File& file, size_t offset, size_t length) {
            file.CheckRange(offset, length);
            nb::object out = nb::steal(PyBytes_FromStringAndSize(nullptr, length));
            if (!out.is_valid()) throw nb::python_error();
            char* data = PyBytes_AsString(out.ptr());
            {
              nb::gil_scoped_release released;
              file.Read(offset, length, data);
              file.CheckUnchanged();
            }
            return out;
          },
          "offset"_a, "length"_a)
      .def(
          "read_into",
          [](const File& file, size_t offset, const Dense<uint8_t, 1>& out) {
            file.Read(offset, out.size(), out.data());
            file.CheckUnchanged();
          },
          "offset"_a, "out"_a.noconvert(), WithoutGil());

  nb::exception<LimitPassed>(module, "LimitPassed");
  module.def(
      "without_weights",
      [](const File& file, size_t large_bytes, size_t nodes, size_t depth, size_t rank) {
        std::string copy;
        {
          nb::gil_scoped_release released;
          copy = WithoutWeights(file, large_bytes, {nodes, depth, rank});
        }
        return nb::bytes(copy.data(), copy.size());
      },
      "file"_a, "large_bytes"_a, "nodes"_a, "depth"_a, "rank"_a);

  module.def(
      "is_tree_table", [](const std::string& name) { return IsTreeTable(name); }, "attribute"_a);

  nb::class_<ReadAhead>(module, "ReadAhead")
      .def(
          "__init__",
          [](ReadAhead* self, const nb::tuple& ranges, size_t window_bytes) {
            std::vector<Range> converted;
            for (const nb::handle range : ranges) {
              std::tuple<const File*, size_t, size_t> parts;
              Require(nb::try_cast(range, parts) && std::get<0>(parts), "a range is malformed");
              converted.push_back(std::make_from_tuple<Range>(parts));
            }
            new (self) ReadAhead(std::move(converted), window_bytes);
          },
          "ranges"_a, "window_bytes"_a, nb::keep_alive<1, 2>())
      .def("stop", &ReadAhead::Stop, WithoutGil());
}

}  // namespace ot
