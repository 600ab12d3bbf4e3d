// Turns what was typed into the importer's and the pipeline's options. Mistakes throw InputError.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "frontend/importer/import.h"
#include "passes/pipeline.h"
#include "runtime/host/array.h"

namespace ingot {

/// Each is NAME=1x3, NAME=1,3 or trtexec's NAME:1x3,NAME2:4.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments);

struct DimSizes {
  std::string name;
  std::vector<int64_t> sizes;
};

/// Each is NAME=N or NAME=N,N,...
std::vector<DimSizes> parse_dims(const std::vector<std::string>& arguments);

/// Reads the files that --const and --data name. Each --dim has its first size.
ImportOptions import_options(const ModelArguments& arguments);
/// Looks for a GPU if the target is "auto".
PipelineOptions pipeline_options(const ModelArguments& arguments);

Tensor to_tensor(rt::Array array);
rt::Array to_array(const Tensor& tensor, const std::string& name);

}  // namespace ingot
