#include "ir/program.h"

#include <algorithm>

namespace ingot {
namespace {

std::vector<Body*> bodies_of(PointwiseKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(RowsKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(SortKernel& k) { return {&k.body}; }
std::vector<Body*> bodies_of(ProductKernel& k) { return {&k.a.body, &k.b.body, &k.epilogue}; }
std::vector<Body*> bodies_of(AttentionKernel& k) {
  return {&k.q.body, &k.k.body, &k.v.body, &k.score, &k.epilogue};
}
std::vector<Body*> bodies_of(LibraryKernel& k) {
  std::vector<Body*> all{&k.a.body, &k.b.body};
  if (k.bias) all.push_back(&k.bias->body);
  return all;
}

void add_once(std::vector<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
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

}  // namespace

int TemplateChoice::field(const std::string& key) const {
  const auto found = std::ranges::find(fields, key, &std::pair<std::string, int>::first);
  return found == fields.end() ? 0 : found->second;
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
  if (const auto* sort = std::get_if<SortKernel>(&kernel)) return {sort->positions};
  if (const auto* call = std::get_if<LibraryKernel>(&kernel))
    return {call->result, call->workspace};
  std::vector<BufferId> buffers;
  for (const Body* body : bodies()) {
    for (const Store& store : body->stores) add_once(buffers, store.place.buffer);
  }
  return buffers;
}

std::string to_text(const Program& program) {
  std::string text;
  for (const Step& step : program.steps) {
    text += step.role + " " + step.choice.problem + " by " + to_string(step.choice);
    text += "\n  reads" + describe(program, step.reads());
    text += "\n  writes" + describe(program, step.writes()) + "\n";
  }
  return text;
}

}  // namespace ingot
