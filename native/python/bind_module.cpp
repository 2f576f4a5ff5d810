// Loading a module, and reading its tables as plain Python data.
#include "format/disassembler.h"
#include "format/reader.h"
#include "python/bindings.h"
#include "python/loaded_module.h"

namespace lissom::python {
namespace {

// Writable memory in which the assembler builds a file.
struct Image {
  std::shared_ptr<Mapping> mapping;
};

Bytes image_bytes(const Image& image) { return image.mapping->bytes(); }
Bytes module_bytes(const LoadedModule& self) { return self.module->image->bytes(); }

nb::object dimension_entry(const Dimension& dimension) {
  if (dimension.kind == Dimension::Kind::kFixed) return nb::int_(dimension.size);
  if (dimension.kind == Dimension::Kind::kNamed) return to_str(dimension.name);
  return nb::none();
}

nb::tuple parameter_entry(const Parameter& parameter) {
  return nb::make_tuple(to_str(parameter.name), static_cast<int>(parameter.dtype),
                        to_tuple(parameter.shape, dimension_entry));
}

nb::tuple function_entry(const Function& function) {
  return nb::make_tuple(to_str(function.name), function.is_public,
                        to_tuple(function.params, parameter_entry),
                        to_tuple(function.results, parameter_entry));
}

nb::tuple constant_entry(const Constant& constant) {
  return nb::make_tuple(to_str(constant.name), static_cast<int>(constant.dtype),
                        to_tuple(constant.shape, [](int64_t size) { return size; }),
                        constant.data.size());
}

nb::tuple kernel_entry(const Kernel& kernel) {
  return nb::make_tuple(to_str(kernel.name), kernel.offset, kernel.inputs, kernel.outputs,
                        kernel.sizes, to_tuple(kernel.failures, to_str));
}

nb::tuple site_entry(const CallSite& site) {
  return nb::make_tuple(site.kernel, to_tuple(site.nodes, to_str), to_str(site.details));
}

nb::tuple call_entry(const KernelCall& call) {
  return nb::make_tuple(call.instruction, call.site, to_tuple(call.inputs, to_str),
                        to_tuple(call.outputs, to_str), to_tuple(call.sizes, to_str));
}

LoadedModule from_file(const nb::bytes& path) {
  const std::string name(path.c_str(), path.size());
  const nb::gil_scoped_release unlocked;
  return {read_module(std::make_shared<Mapping>(Mapping::of_file(name)))};
}

LoadedModule from_image(const Image& image) {
  const nb::gil_scoped_release unlocked;
  image.mapping->make_read_only();
  return {read_module(image.mapping)};
}

}  // namespace

void bind_module(nb::module_& core) {
  nb::class_<Image>(core, "Image", buffer_slots<Image, image_bytes, false>())
      .def_static("of_size", [](size_t bytes) {
        return Image{std::make_shared<Mapping>(Mapping::anonymous(bytes))};
      });

  using Self = const LoadedModule&;
  nb::class_<LoadedModule>(core, "Module", buffer_slots<LoadedModule, module_bytes, true>())
      .def_static("from_file", from_file)
      .def_static("from_image", from_image)
      .def("target", [](Self self) { return to_str(self.module->target); })
      .def("architecture", [](Self self) { return to_str(self.module->architecture); })
      .def("features", [](Self self) { return to_tuple(self.module->features, to_str); })
      .def("functions", [](Self self) { return to_tuple(self.module->functions, function_entry); })
      .def("constants", [](Self self) { return to_tuple(self.module->constants, constant_entry); })
      .def("kernels", [](Self self) { return to_tuple(self.module->kernels, kernel_entry); })
      .def("sites", [](Self self) { return to_tuple(self.module->sites, site_entry); })
      .def("code",
           [](Self self) { return nb::bytes(self.module->code.data(), self.module->code.size()); })
      .def("disassemble", [](Self self) { return to_str(disassemble(*self.module)); })
      .def("instruction_count",
           [](Self self, size_t function) {
             return decode(self.module->functions.at(function).code).size();
           })
      .def("kernel_calls", [](Self self, size_t function) {
        const Module& module = *self.module;
        return to_tuple(kernel_calls(module, module.functions.at(function)), call_entry);
      });
}

}  // namespace lissom::python
