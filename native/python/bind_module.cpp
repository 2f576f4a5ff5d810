// Loading a module, and reading its tables as plain Python data.
#include "format/disassembler.h"
#include "format/reader.h"
#include "format/type_text.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/loaded_module.h"

namespace lissom::python {
namespace {

// The bytes of a file: mapped from one, or zeroed and writable until they are sealed or read.
struct Image {
  std::shared_ptr<const Mapping> seal() {
    if (std::exchange(writable, false)) mapping->make_read_only();
    return mapping;
  }

  std::shared_ptr<Mapping> mapping;
  bool writable;
};

// One constant of a module, wherever it lies.
struct ConstantBytes {
  std::shared_ptr<const Mapping> home;
  Bytes bytes;
};

Bytes intact_bytes(const Mapping& mapping) {
  mapping.check_intact();
  return mapping.bytes();
}

Bytes image_bytes(const Image& image) { return intact_bytes(*image.mapping); }
bool image_is_writable(const Image& image) { return image.writable; }
Bytes module_bytes(const LoadedModule& self) { return intact_bytes(*self.module->image); }

Bytes constant_bytes(const ConstantBytes& self) {
  self.home->check_intact();
  return self.bytes;
}

nb::object dimension_entry(const Dimension& dimension) {
  if (dimension.kind == Dimension::Kind::kFixed) return nb::int_(dimension.size);
  if (dimension.kind == Dimension::Kind::kNamed) return to_str(dimension.name);
  return nb::none();
}

nb::tuple field_entry(const Field& field) {
  return nb::make_tuple(to_str(field.name), field.layout);
}

nb::tuple variant_entry(const Variant& variant) {
  return nb::make_tuple(variant.tag, to_str(variant.name), to_tuple(variant.fields, field_entry));
}

nb::tuple layout_entry(const Layout& layout) {
  return nb::make_tuple(static_cast<int>(layout.kind), static_cast<int>(layout.dtype),
                        to_tuple(layout.shape, dimension_entry),
                        to_tuple(layout.variants, variant_entry));
}

nb::tuple parameter_entry(const Parameter& parameter) {
  return nb::make_tuple(to_str(parameter.name), parameter.layout);
}

nb::tuple function_entry(const Function& function) {
  return nb::make_tuple(to_str(function.name), function.is_public,
                        to_tuple(function.params, parameter_entry),
                        to_tuple(function.results, parameter_entry));
}

nb::tuple constant_entry(const Constant& constant) {
  return nb::make_tuple(to_str(constant.name), static_cast<int>(constant.dtype),
                        to_tuple(constant.shape, [](int64_t size) { return size; }), constant.bytes,
                        constant.is_late);
}

nb::tuple kernel_entries(const LoadedModule& self) {
  size_t index = 0;
  return to_tuple(self.module->kernels, [&](const Kernel& kernel) {
    const size_t offset = self.module->build_for(kernel.device).offsets[index++];
    return nb::make_tuple(to_str(kernel.name), offset, kernel.inputs, kernel.outputs, kernel.sizes,
                          kernel.device);
  });
}

nb::tuple targets(const LoadedModule& self) {
  return to_tuple(self.module->builds, [](const Build& build) { return to_str(build.target); });
}

// For each virtual device, the build that this machine would run.
nb::tuple device_entries(const LoadedModule& self) {
  nb::list entries;
  for (size_t device = 0; device < self.module->device_count(); ++device) {
    const Build& build = self.module->build_for(device);
    entries.append(nb::make_tuple(to_str(build.target), to_str(build.architecture),
                                  to_tuple(build.features, to_str)));
  }
  return nb::tuple(entries);
}

nb::bytes code_of(const LoadedModule& self, size_t device) {
  if (device >= self.module->device_count()) throw nb::index_error();
  const Bytes code = self.module->build_for(device).code;
  return nb::bytes(code.data(), code.size());
}

nb::tuple site_entry(const CallSite& site) {
  return nb::make_tuple(site.kernel, to_tuple(site.nodes, to_str), to_str(site.details));
}

nb::tuple call_entry(const KernelCallText& call) {
  return nb::make_tuple(call.instruction, call.site, to_tuple(call.inputs, to_str),
                        to_tuple(call.outputs, to_str), to_tuple(call.sizes, to_str));
}

Image map_file(const nb::bytes& path) {
  const std::string name(path.c_str(), path.size());
  const WithoutGil unlocked;
  return {std::make_shared<Mapping>(Mapping::of_file(name)), false};
}

Image map_descriptor(int descriptor) {
  const WithoutGil unlocked;
  return {std::make_shared<Mapping>(Mapping::of_descriptor(descriptor)), false};
}

nb::object map_without_copying(int descriptor) {
  std::optional<Mapping> mapping = Mapping::shared(descriptor);
  if (!mapping) return nb::none();
  return nb::cast(Image{std::make_shared<Mapping>(std::move(*mapping)), false});
}

uint32_t image_checksum(const Image& image) {
  const WithoutGil unlocked;
  return releasing_checksum(*image.mapping, intact_bytes(*image.mapping));
}

void check_code(nb::handle code) {
  BufferView view;
  if (!view.acquire(code, PyBUF_SIMPLE)) throw nb::python_error();
  const WithoutGil unlocked;
  [[maybe_unused]] const Container container(Mapping::of_memory(view.bytes()), FileKind::kCode);
}

template <class Read>
LoadedModule load(Image& image, Read read) {
  std::shared_ptr<const Mapping> mapping = image.seal();
  const WithoutGil unlocked;
  return {read(std::move(mapping))};
}

LoadedModule with_late_constants(const LoadedModule& self, Image& image) {
  return load(image, [&](auto mapping) { return bind_late_constants(*self.module, mapping); });
}

LoadedModule with_shared_constants(const LoadedModule& self, const nb::list& places) {
  std::vector<ConstantLocation> locations;
  for (nb::handle place : places) {
    locations.push_back({nb::cast<Image&>(place[0]).seal(), nb::cast<size_t>(place[1])});
  }
  return {share_constants(*self.module, locations)};
}

nb::object loaded_constant(const LoadedModule& self, size_t index) {
  const Constant& constant = self.module->constants.at(index);
  if (!constant.home) return nb::none();
  return nb::cast(ConstantBytes{constant.home, {constant.data, constant.bytes}});
}

void release_pages(const LoadedModule& self) {
  self.module->image->release(self.module->image->bytes());
  for (const auto& image : self.module->shared_images) image->release(image->bytes());
}

nb::object late_image(const LoadedModule& self) {
  if (!self.module->late_image) return nb::none();
  return nb::cast(Image{std::const_pointer_cast<Mapping>(self.module->late_image), false});
}

}  // namespace

void bind_module(nb::module_& core) {
  nb::class_<Image>(core, "Image", buffer_slots<Image, image_bytes, image_is_writable>())
      .def_static("of_file", map_file)
      .def_static("of_descriptor", map_descriptor)
      .def_static("shared", map_without_copying)
      .def("checksum", image_checksum)
      .def("release_pages", [](const Image& self) { self.mapping->release(self.mapping->bytes()); })
      .def_static("of_size", [](size_t bytes) {
        return Image{std::make_shared<Mapping>(Mapping::anonymous(bytes)), true};
      });
  nb::class_<ConstantBytes>(core, "ConstantBytes",
                            buffer_slots<ConstantBytes, constant_bytes, never<ConstantBytes>>());
  core.def("check_code", check_code);
  core.def("file_system_of", file_system_of);
  core.def("is_local", is_local);

  using Self = const LoadedModule&;
  nb::class_<LoadedModule>(core, "Module",
                           buffer_slots<LoadedModule, module_bytes, never<LoadedModule>>())
      .def_static("from_image", [](Image& image) { return load(image, read_module); })
      .def_static("from_library", [](Image& image) { return load(image, read_library); })
      .def("with_late_constants", with_late_constants)
      .def("with_shared_constants", with_shared_constants)
      .def("shares_constants", [](Self self) { return !self.module->shared_images.empty(); })
      .def("constant", loaded_constant)
      .def("late_image", late_image)
      .def("release_pages", release_pages)
      .def("layouts", [](Self self) { return to_tuple(self.module->layouts, layout_entry); })
      .def("type_text",
           [](Self self, size_t layout) {
             if (layout >= self.module->layouts.size()) throw nb::index_error();
             return to_str(type_text(*self.module, layout));
           })
      .def("data_declarations",
           [](Self self) { return to_tuple(data_declarations(*self.module), to_str); })
      .def("target", [](Self self) { return to_str(self.module->target()); })
      .def("devices", device_entries)
      .def("functions", [](Self self) { return to_tuple(self.module->functions, function_entry); })
      .def("constants", [](Self self) { return to_tuple(self.module->constants, constant_entry); })
      .def("glue", [](Self self) { return to_str(self.module->glue); })
      .def("fixed_names", [](Self self) { return to_tuple(self.module->fixed_names, to_str); })
      .def("kernels", kernel_entries)
      .def("targets", targets)
      .def("sites", [](Self self) { return to_tuple(self.module->sites, site_entry); })
      .def("code", code_of)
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
