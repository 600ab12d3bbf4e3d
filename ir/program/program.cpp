#include "ir/program/program.h"

#include <algorithm>

#include "ir/interpreter/interpreter.h"
#include "ir/multiples.h"

namespace ingot {
namespace {

std::vector<Body*> bodies_of(PointwiseKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(RowsKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(SortKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(ScanKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(ScatterKernel& k) { return {&k.target, &k.update}; }
std::vector<Body*> bodies_of(SuppressKernel& k) {
  return {&k.score, &k.box, &k.threshold, &k.most};
}
std::vector<Body*> bodies_of(AttentionKernel& k) {
  return {&k.q.body,         &k.k.body,    &k.v.body,   &k.score,     &k.epilogue,
          &k.rounded_weight, &k.key_limit, &k.key_span, &k.key_terms, &k.biased};
}
std::vector<Body*> bodies_of(ProductKernel& k) {
  std::vector<Body*> all{&k.a.body, &k.b.body, &k.epilogue, &k.chosen.matrix, &k.row_values.body};
  if (k.patches) all.insert(all.end(), {&k.patches->cell, &k.patches->folds.body});
  if (k.whole_rows) all.push_back(&k.whole_rows->folds.body);
  if (k.whole_heads)
    std::ranges::copy(bodies_of(k.whole_heads->attention), std::back_inserter(all));
  if (k.front) all.push_back(&k.front->a.body);
  if (k.next) all.insert(all.end(), {&k.next->b.body, &k.next->epilogue});
  return all;
}
std::vector<Body*> bodies_of(RecurrenceKernel& k) { return {&k.weights, &k.first, &k.cell}; }
std::vector<Body*> bodies_of(LoopKernel& /*k*/) { return {}; }
std::vector<Body*> bodies_of(LibraryKernel& k) {
  std::vector<Body*> all{&k.a.body, &k.b.body};
  if (k.bias) all.push_back(&k.bias->body);
  return all;
}

/// What a template writes by itself, and not through a body's stores.
template <class Kernel>
std::vector<BufferId*> results_of(Kernel& /*k*/) {
  return {};
}
std::vector<BufferId*> results_of(SortKernel& k) { return {&k.positions}; }
std::vector<BufferId*> results_of(ScanKernel& k) { return {&k.totals}; }
std::vector<BufferId*> results_of(SuppressKernel& k) { return {&k.positions, &k.workspace}; }
std::vector<BufferId*> results_of(RecurrenceKernel& k) { return {&k.exchange}; }
std::vector<BufferId*> results_of(LibraryKernel& k) { return {&k.result, &k.workspace}; }

std::vector<BufferId*> direct_results(Step& step) {
  return std::visit([](auto& k) { return results_of(k); }, step.kernel);
}

void add_once(std::vector<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
}

std::vector<BufferId> over_steps(const LoopKernel& loop,
                                 std::vector<BufferId> (Step::*list)() const) {
  std::vector<BufferId> buffers;
  for (const Step& step : loop.steps) {
    for (const BufferId id : (step.*list)()) add_once(buffers, id);
  }
  return buffers;
}

std::string describe(const Program& program, const std::vector<BufferId>& buffers) {
  std::string text;
  for (const BufferId id : buffers) {
    const Buffer& buffer = program.buffers[id];
    text += std::string(buffer.kind == Buffer::Kind::Weight ? " w" : " b") + std::to_string(id) +
            ":" + name_of(buffer.dtype) + "[" + std::to_string(buffer.count) + "]@" +
            std::to_string(buffer.offset);
  }
  return text;
}

std::string describe(const Program& program, const std::vector<Step>& steps,
                     const std::string& indent) {
  std::string text;
  for (const Step& step : steps) {
    text += indent + step.role + " " + step.choice.problem + " by " + to_string(step.choice);
    if (step.limit.per_row > 0) text += ", skipping spare rows";
    if (step.awaited) {
      text += "\n  " + indent + "waits for";
      for (const int other : *step.awaited) text += " " + std::to_string(other);
    }
    text += "\n  " + indent + "reads" + describe(program, step.reads());
    text += "\n  " + indent + "writes" + describe(program, step.writes()) + "\n";
    if (const auto* loop = std::get_if<LoopKernel>(&step.kernel))
      text += describe(program, loop->steps, indent + "    ");
  }
  return text;
}

}  // namespace

bool ProductKernel::streams_weights() const {
  constexpr int64_t kMostRows = 64, kFewestBytes = 6 << 20;
  return batch == 1 && m <= kMostRows &&
         n * parts * k * static_cast<int64_t>(size_of(element)) >= kFewestBytes;
}

size_t Buffer::footprint() const {
  constexpr int64_t kAlignment = 256;
  // An empty buffer gets space too: a faulty index is clamped to element 0.
  return round_up(std::max<int64_t>(static_cast<int64_t>(bytes()), 1), kAlignment);
}

void Buffer::pack(const std::function<void(const std::byte*, size_t)>& take) const {
  std::vector<Tensor> parts;
  parts.reserve(packings.size());
  for (const auto& [source, shape, map] : packings) {
    const bool unchanged = shape == source.shape && map == IndexMap{variables(shape), {}};
    parts.push_back(unchanged ? source : apply_view(source, shape, map, Scalar::of(dtype, 0)));
  }
  const size_t piece = parts.size() > 1 ? run * size_of(dtype) : bytes();
  for (size_t start = 0; start < parts[0].byte_size(); start += piece) {
    for (const Tensor& part : parts) take(part.data() + start, piece);
  }
}

int TemplateChoice::field(const std::string& key) const {
  const auto found = std::ranges::find(fields, key, &std::pair<std::string, int>::first);
  return found == fields.end() ? 0 : found->second;
}

TemplateChoice TemplateChoice::shared() const {
  TemplateChoice choice = *this;
  std::erase_if(choice.fields,
                [&](const auto& field) { return std::ranges::count(unshared, field.first) > 0; });
  return choice;
}

std::string to_string(const TemplateChoice& choice) {
  std::string text = choice.name;
  for (const auto& [name, value] : choice.fields) text += " " + name + "=" + std::to_string(value);
  return text;
}

std::vector<Body*> Step::bodies() {
  return std::visit([](auto& k) { return bodies_of(k); }, kernel);
}

std::vector<const Body*> Step::bodies() const {
  const std::vector<Body*> all = const_cast<Step*>(this)->bodies();
  return {all.begin(), all.end()};
}

std::vector<BufferId> Step::reads() const {
  std::vector<BufferId> buffers;
  if (const auto* loop = std::get_if<LoopKernel>(&kernel)) {
    buffers = over_steps(*loop, &Step::reads);
    if (loop->control >= 0) add_once(buffers, loop->control);
  }
  for (const Body* body : bodies()) {
    const std::vector<bool> live = body->live();
    for (size_t id = 0; id < live.size(); ++id) {
      const BufferId buffer = body->code[id].place.buffer;
      if (live[id] && buffer >= 0) add_once(buffers, buffer);
    }
  }
  return buffers;
}

std::vector<BufferId> Step::writes() const {
  if (const auto* loop = std::get_if<LoopKernel>(&kernel)) return over_steps(*loop, &Step::writes);
  std::vector<BufferId> buffers;
  for (const BufferId* id : direct_results(const_cast<Step&>(*this))) buffers.push_back(*id);
  for (const Body* body : bodies()) {
    for (const Store& store : body->stores) {
      if (store.place.buffer != kOnChip) add_once(buffers, store.place.buffer);
    }
  }
  return buffers;
}

void Step::replace_buffer(BufferId from, BufferId to) {
  const auto replace = [=](BufferId& id) { id = id == from ? to : id; };
  for (Body* body : bodies()) {
    for (Instruction& instruction : body->code) replace(instruction.place.buffer);
    for (Store& store : body->stores) replace(store.place.buffer);
  }
  for (BufferId* id : direct_results(*this)) replace(*id);
  if (auto* loop = std::get_if<LoopKernel>(&kernel)) {
    replace(loop->control);
    for (Step& step : loop->steps) step.replace_buffer(from, to);
  }
}

std::string to_text(const Program& program) { return describe(program, program.steps, ""); }

}  // namespace ingot
